"""One self-contained page about a release."""

from longeval_cli.analysis.report.page import write_report

__all__ = ["write_report"]
