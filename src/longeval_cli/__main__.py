from longeval_cli.cli import main

main(prog_name="longeval-cli")
