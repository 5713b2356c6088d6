"""Writing a snapshot's topics from its text: by quoting, by a chat model, or by a user's code."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from longeval_cli.config.chat import CachedModel, Chat, RefusedError
from longeval_cli.config.settings import SettingsFile
from longeval_cli.indexing.analysis import Analysis, Analyzer
from longeval_cli.snapshot import topics
from longeval_cli.snapshot.card import render
from longeval_cli.snapshot.reader import read_documents
from longeval_cli.snapshot.relevance import Grades, documents_of
from longeval_cli.snapshot.topics import Excerpt, Texts, Topic, TopicEvidence, TopicGenerator, cut
from longeval_cli.snapshot.withheld import within
from longeval_cli.support import plugins
from longeval_cli.support.errors import InputError, PluginError, shorten
from longeval_cli.support.files import Json, fingerprint, sha256
from longeval_cli.support.http import HttpError
from longeval_cli.support.terminal import bar, notice

EXTRACTIVE = topics.Origin("extractive", "extractive")  # the default generator

_DOCUMENTS = 5  # per query, of the relevant ones and again of the others
_TITLES = 3  # that are quoted of each side
_LONGEST_TITLE, _LONGEST_EXCERPT, _LONGEST_QUOTE, _LONGEST_TEXT = 200, 1000, 300, 5000  # characters
_SENTENCE_END = re.compile(r"(?<=[.!?]) (?![a-z0-9])|(?<=[\u3002\uff01\uff1f])")


def load_topic_generator(
    path: TopicGenerator | Path | str | None = None, language: str = "english"
) -> TopicGenerator:
    """The generator that a YAML file describes or a Python file defines.

    The default quotes the documents in fixed English frames, and matches words as `language`.
    """
    if isinstance(path, TopicGenerator):
        return path
    if path is None:
        quote = partial(_quote, Analyzer(Analysis(language)))
        return TopicGenerator(EXTRACTIVE.name, quote, "extractive")
    if not (path := Path(path)).is_file():
        raise InputError(f"{path}: no such file.")
    if path.suffix.lower() in (".yaml", ".yml"):
        chat = Chat(SettingsFile(path), render("topic-prompt.txt"))
        version = chat.digest(asdict(TopicEvidence("", (), ())))
        return TopicGenerator(chat.model, partial(_ask, chat), "model", version, chat.concurrency)
    if path.suffix.lower() != ".py":
        raise InputError(f"{path} is no topic generator. Its name should end in .yaml or .py.")
    generator = plugins.load(path, "generator")
    if not isinstance(generator, TopicGenerator) or not callable(generator.write):
        raise PluginError(
            f"{path}: `generator` should be a TopicGenerator with a function, as in "
            '`generator = TopicGenerator("my-model", write)`. See docs/snapshots.md.'
        )
    return replace(generator, version=fingerprint(generator.version, sha256(path)))


def _quote(analyzer: Analyzer, evidence: TopicEvidence) -> Texts:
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
    if relevant:
        narrative = f"Relevant documents include {_quoted(relevant)}."
    elif evidence.relevant:
        narrative = "The relevant documents have no text to quote."
    else:
        narrative = "No document is labelled relevant."
    sentences = (text for each in best for text in _SENTENCE_END.split(each.text))
    sentence = max((text for text in sentences if text not in relevant), key=matches, default="")
    if matches(sentence):
        narrative += f" A relevant document says: {_quoted([sentence])}"
    if others:
        narrative += f" Documents labelled not relevant include {_quoted(others)}."
    return f"Find documents about {_quoted([evidence.query])}{example}.", narrative


def _titles(excerpts: Iterable[Excerpt]) -> list[str]:
    """A document without a title goes by its first sentence."""
    titles = (each.title or _SENTENCE_END.split(each.text)[0] for each in excerpts)
    return list(dict.fromkeys(filter(None, titles)))


def _quoted(texts: list[str]) -> str:
    *first, last = (f"“{cut(text, _LONGEST_QUOTE)}”" for text in texts[:_TITLES])
    return f"{', '.join(first)} and {last}" if first else last


def _ask(chat: Chat, evidence: TopicEvidence) -> Texts:
    return chat.ask(asdict(evidence), lambda t: _checked((t["description"], t["narrative"])))


def _checked(reply: object) -> Texts:
    """The reply's two texts, each on one line, or else a ValueError."""
    match reply:
        case [str(description), str(narrative)]:
            texts = topics.one_line(description), topics.one_line(narrative)
            if all(0 < len(text) <= _LONGEST_TEXT for text in texts):
                return texts
    raise ValueError(f"a description and a narrative of 1 to {_LONGEST_TEXT:,} characters each")


def require_private(cache: Path, *handed_out: Path | None) -> None:
    for folder in handed_out:
        if folder and within(cache, folder):
            raise InputError(
                f"The topic cache {cache} reveals labels, and would be handed out with {folder}. "
                "Name a folder outside it with --topic-cache."
            )


def write_topics(
    generator: TopicGenerator, cache: Path, queries: Mapping[str, str], qrels: Grades, folder: Path
) -> Iterator[Topic]:
    """From the documents in `folder`. A query that the model refuses gets empty texts."""

    def ask(evidence: TopicEvidence) -> Texts:
        with plugins.guard():
            reply = generator.write(evidence)
        try:
            return _checked(reply)
        except ValueError as error:
            who = f"The topic generator {shorten(generator.name)}"
            raise PluginError(f"{who} should return {error}, not {shorten(reply)}.") from None

    def key(evidence: TopicEvidence) -> str:
        return fingerprint(generator.name, generator.version, asdict(evidence))

    evidence, refusals = _evidence(queries, qrels, folder), []
    model = CachedModel(ask, key, _checked, cache, generator.concurrency)
    answers = model.answers(evidence) if generator.version else ((e, ask(e)) for e in evidence)
    try:
        with bar("Writing", "topics", len(queries)) as shown, closing(answers):
            for query_id, (asked, reply) in zip(queries, answers, strict=True):
                if isinstance(reply, RefusedError):
                    refusals.append(f"{shorten(asked.query)} got {reply}")
                    reply = "", ""
                yield Topic(query_id, asked.query, *reply, generator.origin)
                shown.update()
    except (HttpError, PluginError, KeyboardInterrupt):
        if generator.version:
            notice(f"Stopped. The topics so far are kept in {cache}. Run it again to resume.")
        raise
    if refusals:
        notice(
            f"The model refused {len(refusals):,} of {len(queries):,} queries, whose topics "
            f"have only a title. For example, {refusals[0]}."
        )


def _evidence(queries: Mapping[str, str], qrels: Grades, folder: Path) -> Iterator[TopicEvidence]:
    """All that a generator sees, which is released text alone."""
    chosen = {}
    for key in queries:
        ranked = sorted(qrels[key].items(), key=lambda pair: (-pair[1], pair[0]))
        relevant = sum(grade > 0 for _, grade in ranked)
        chosen[key] = dict(ranked[:relevant][:_DOCUMENTS] + ranked[relevant:][:_DOCUMENTS])
    wanted = documents_of(chosen)
    texts = {each["id"]: _opening(each) for each in read_documents(folder) if each["id"] in wanted}
    for key, query in queries.items():
        shown = [Excerpt(grade, *texts[doc]) for doc, grade in chosen[key].items()]
        relevant = sum(each.grade > 0 for each in shown)
        yield TopicEvidence(query.strip(), tuple(shown[:relevant]), tuple(shown[relevant:]))


def _opening(document: Json) -> tuple[str, str]:
    """The title, and the start of the text."""
    texts = (cut(document[field] or "", _LONGEST_EXCERPT) for field in ("abstract", "fullText"))
    return cut(document["title"] or "", _LONGEST_TITLE), next(filter(None, texts), "")
