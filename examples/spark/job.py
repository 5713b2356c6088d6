"""The command line as a file for spark-submit. See docs/scaling.md."""

from longeval_cli.cli import main

main()
