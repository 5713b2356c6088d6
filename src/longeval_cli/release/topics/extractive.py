"""The default generator: titles and a sentence of the documents, quoted in fixed English frames."""

import re
from collections.abc import Iterable

from longeval_cli.indexing.analysis import Analysis, Analyzer
from longeval_cli.release.topics.base import Excerpt, Texts, TopicEvidence, TopicGenerator, cut

_TITLES = 3
_LONGEST_QUOTE = 300  # characters
_SENTENCE_END = re.compile(r"(?<=[.!?]) (?![a-z0-9])|(?<=[\u3002\uff01\uff1f])")


def extractive_generator() -> TopicGenerator:
    analyzer = Analyzer(Analysis())
    return TopicGenerator("extractive", lambda evidence: _write(evidence, analyzer), "extractive")


def _write(evidence: TopicEvidence, analyzer: Analyzer) -> Texts:
    relevant = _titles(evidence.relevant)
    # A title that documents on both sides share would make the narrative contradict itself.
    others = [title for title in _titles(evidence.not_relevant) if title not in relevant]
    example = f", such as {_quoted(relevant[:1])}" if relevant else ""
    narrative = []
    if relevant:
        narrative.append(f"Relevant documents include {_quoted(relevant)}.")
    elif evidence.relevant:
        narrative.append("The relevant documents have no text to quote.")
    else:
        narrative.append("No document is labelled relevant.")
    if sentence := _best_sentence(evidence, analyzer, besides=relevant):
        narrative.append(f"A relevant document says: {_quoted([sentence])}")
    if others:
        narrative.append(f"Documents labelled not relevant include {_quoted(others)}.")
    return f"Find documents about {_quoted([evidence.query])}{example}.", " ".join(narrative)


def _titles(excerpts: Iterable[Excerpt]) -> list[str]:
    """A document without a title goes by its first sentence."""
    titles = (each.title or _SENTENCE_END.split(each.text)[0] for each in excerpts)
    return list(dict.fromkeys(filter(None, titles)))


def _best_sentence(evidence: TopicEvidence, analyzer: Analyzer, besides: list[str]) -> str | None:
    """The first sentence that has the most of the query's terms, if any has one."""
    wanted = set(analyzer.terms(evidence.query))
    matches = {
        sentence.strip(): count
        for excerpt in evidence.relevant
        for sentence in _SENTENCE_END.split(excerpt.text)
        if sentence not in besides and (count := len(wanted.intersection(analyzer.terms(sentence))))
    }
    return max(matches, key=matches.__getitem__, default=None)


def _quoted(texts: list[str]) -> str:
    *first, last = (f"“{cut(text, _LONGEST_QUOTE)}”" for text in texts[:_TITLES])
    return f"{', '.join(first)} and {last}" if first else last
