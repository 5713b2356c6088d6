"""The example's own classifiers. The other names in its filters are built in."""

import re
from pathlib import Path

from longeval_cli import Classification, ManualLabelsClassifier, QueryView, RowClassifier


class HasDoi(RowClassifier):
    """Whoever types a DOI wants one known paper, not a ranking."""

    name = "has-doi"
    level = "queries"

    def classify(self, row: QueryView) -> Classification:
        return Classification.flag(re.search(r"\b10\.\d{4,9}/\S", row.text) is not None)


classifiers = [HasDoi(), ManualLabelsClassifier(Path(__file__).with_name("review.tsv"))]
