"""Score runs against relevance judgments, as trec_eval does. Needs only numpy."""

from longeval_cli.evaluation.evaluator import Evaluator, evaluate
from longeval_cli.evaluation.inputs import read_qrels, read_rankings
from longeval_cli.evaluation.result import Interval, Result
from longeval_cli.evaluation.statistics import Bootstrap, ZScores

__all__ = [
    "Bootstrap",
    "Evaluator",
    "Interval",
    "Result",
    "ZScores",
    "evaluate",
    "read_qrels",
    "read_rankings",
]
