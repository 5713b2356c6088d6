"""Finding what is wrong with a run or qrels before it is scored."""

from longeval_cli.evaluation.findings import Finding, Report
from longeval_cli.evaluation.validation.validator import validate

__all__ = ["Finding", "Report", "validate"]
