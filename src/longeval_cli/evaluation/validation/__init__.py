"""Finding what is wrong with a run or qrels before it is scored."""

from longeval_cli.evaluation.validation.checking import validate
from longeval_cli.evaluation.validation.findings import Finding
from longeval_cli.evaluation.validation.report import FileSummary, Report

__all__ = ["FileSummary", "Finding", "Report", "validate"]
