"""The default generator: titles and a sentence of the documents, quoted in fixed English frames."""

import re
from collections.abc import Iterable

from longeval_cli.indexing.analysis import Analysis, Analyzer
from longeval_cli.snapshot.topics.base import Excerpt, Texts, TopicEvidence, TopicGenerator, cut

_TITLES = 3
_LONGEST_QUOTE = 300  # characters
_SENTENCE_END = re.compile(r"(?<=[.!?]) (?![a-z0-9])|(?<=[\u3002\uff01\uff1f])")


def extractive_generator() -> TopicGenerator:
    analyzer = Analyzer(Analysis())
    return TopicGenerator("extractive", lambda evidence: _write(evidence, analyzer), "extractive")


def _write(evidence: TopicEvidence, analyzer: Analyzer) -> Texts:
    wanted = set(analyzer.terms(evidence.query))

    def matches(text: str) -> int:
        return len(wanted.intersection(analyzer.terms(text)))

    def fit(excerpt: Excerpt) -> tuple[int, int]:
        return excerpt.grade, matches(f"{excerpt.title} {excerpt.text}")

    # Labels from clicks are noisy, so those that the text bears out are quoted first.
    best = sorted(evidence.relevant, key=fit, reverse=True)
    relevant, worst = _titles(best), _titles(sorted(evidence.not_relevant, key=fit))
    # A title that documents on both sides share would make the narrative contradict itself.
    others = [title for title in worst if title not in relevant]
    example = f", such as {_quoted(relevant[:1])}" if relevant else ""
    narrative = []
    if relevant:
        narrative.append(f"Relevant documents include {_quoted(relevant)}.")
    elif evidence.relevant:
        narrative.append("The relevant documents have no text to quote.")
    else:
        narrative.append("No document is labelled relevant.")
    sentences = (text for each in best for text in _SENTENCE_END.split(each.text))
    sentence = max((text for text in sentences if text not in relevant), key=matches, default="")
    if matches(sentence):
        narrative.append(f"A relevant document says: {_quoted([sentence])}")
    if others:
        narrative.append(f"Documents labelled not relevant include {_quoted(others)}.")
    return f"Find documents about {_quoted([evidence.query])}{example}.", " ".join(narrative)


def _titles(excerpts: Iterable[Excerpt]) -> list[str]:
    """A document without a title goes by its first sentence."""
    titles = (each.title or _SENTENCE_END.split(each.text)[0] for each in excerpts)
    return list(dict.fromkeys(filter(None, titles)))


def _quoted(texts: list[str]) -> str:
    *first, last = (f"“{cut(text, _LONGEST_QUOTE)}”" for text in texts[:_TITLES])
    return f"{', '.join(first)} and {last}" if first else last
