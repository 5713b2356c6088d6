"""Classifiers for queries to CORE. The other names in the filters are built in."""

import re
from pathlib import Path

from longeval_cli import Classification, ManualLabelsClassifier, QueryView, RowClassifier

FIELDS = """
    abstract acceptedDate arxivId authors citationCount contributors createdDate dataProviders
    depositedDate documentType doi downloadUrl fieldOfStudy fullText id identifiers journals
    language links magId oaiIds outputs publishedDate publisher pubmedId references
    sourceFulltextUrls title updatedDate yearPublished
"""


class Matches(RowClassifier):
    level = "queries"

    def __init__(self, name: str, pattern: str) -> None:
        self.name, self.pattern = name, re.compile(pattern, re.IGNORECASE)

    def parameters(self) -> dict[str, str]:
        return {"pattern": self.pattern.pattern}

    def classify(self, row: QueryView) -> Classification:
        return Classification.flag(self.pattern.search(row.text))


classifiers = [
    # Whoever types a DOI wants one known paper, not a ranking.
    Matches("has-doi", r"(?<!\d)10\.\d{4,9}/\S"),
    # A query such as `authors:curie` needs CORE's query language.
    Matches("is-structured", rf"\b(?:{'|'.join(FIELDS.split())}):"),
    ManualLabelsClassifier(Path(__file__).with_name("review.tsv")),
]
