"""One self-contained page about a release."""

from longeval_cli.report.page import write_report

__all__ = ["write_report"]
