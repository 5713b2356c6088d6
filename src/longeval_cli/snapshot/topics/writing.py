"""Writing a snapshot's topics, from released text alone."""

import json
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

from longeval_cli import plugins
from longeval_cli.chat import CachedModel, RefusedError
from longeval_cli.errors import InputError, PluginError, shorten
from longeval_cli.evaluation.inputs import read_qrels
from longeval_cli.files import Json, fingerprint, write_text
from longeval_cli.http import HttpError
from longeval_cli.progress import bar, notice
from longeval_cli.snapshot.contents import read_queries
from longeval_cli.snapshot.documents import Collection
from longeval_cli.snapshot.manifest import QRELS, TOPICS
from longeval_cli.snapshot.topics.base import (
    Excerpt,
    Texts,
    TopicEvidence,
    TopicGenerator,
    checked,
    cut,
    public_name,
)
from longeval_cli.snapshot.topics.records import Origin, Topic, TopicsEntry
from longeval_cli.snapshot.topics.registry import load_topic_generator
from longeval_cli.snapshot.withholding import within
from longeval_cli.store.database import Database
from longeval_cli.store.documents import read_versions

DOCUMENTS = 5  # per query, of the relevant ones and again of the others
LONGEST_TITLE, LONGEST_EXCERPT = 200, 1000  # characters


@dataclass(frozen=True)
class TopicWriter:
    generator: TopicGenerator
    cache: Path

    def write(self, db: Database, collection: Collection, public: Path, labels: Path) -> Json:
        """Add the topics of the queries in `public` to `labels`, the folder of their qrels.

        A query that the model refuses gets empty texts. Returns the manifest's entry.
        """
        queries, qrels = read_queries(public), read_qrels(labels / QRELS)
        origin = Origin(public_name(self.generator.name), self.generator.kind)
        evidence = (_evidence(db, collection, text, qrels[key]) for key, text in queries.items())
        refusals = []
        try:
            with (
                write_text(labels / TOPICS) as stream,
                bar("Writing", "topics", len(queries)) as shown,
                closing(self._answers(evidence)) as answers,
            ):
                for query_id, (asked, texts) in zip(queries, answers, strict=True):
                    if isinstance(texts, RefusedError):
                        refusals.append(f"{shorten(asked.query)} got {texts}")
                        texts = "", ""
                    topic = Topic(query_id, asked.query, *texts, origin)
                    stream.write(json.dumps(asdict(topic), ensure_ascii=False) + "\n")
                    shown.update()
        except (HttpError, PluginError, KeyboardInterrupt):
            if self.generator.version:
                notice(
                    f"Stopped. The topics so far are kept in {self.cache}. Run it again to resume."
                )
            raise
        if refusals:
            notice(
                f"The model refused {len(refusals):,} of {len(queries):,} queries, whose topics "
                f"have only a title. For example, {refusals[0]}."
            )
        return asdict(TopicsEntry(origin))

    def _answers(
        self, evidence: Iterable[TopicEvidence]
    ) -> Generator[tuple[TopicEvidence, Texts | RefusedError]]:
        generator = self.generator
        if not generator.version:
            return ((each, self._ask(each)) for each in evidence)
        return CachedModel(
            self._ask,
            lambda each: fingerprint(generator.name, generator.version, asdict(each)),
            checked,
            self.cache,
            generator.concurrency,
        ).answers(evidence)

    def _ask(self, evidence: TopicEvidence) -> Texts:
        with plugins.guard():
            reply = self.generator.write(evidence)
        try:
            return checked(reply)
        except ValueError as error:
            raise PluginError(
                f"The topic generator {shorten(self.generator.name)} should return {error}, "
                f"not {shorten(reply)}."
            ) from None


def topic_writer(
    generator: TopicGenerator | Path | None, cache: Path, *handed_out: Path | None
) -> TopicWriter:
    """The cache reveals labels, so it may lie in none of the folders `handed_out`."""
    if not isinstance(generator, TopicGenerator):
        generator = load_topic_generator(generator)
    for folder in handed_out:
        if generator.version and folder and within(cache, folder):
            raise InputError(
                f"The topic cache {cache} reveals labels, and would be handed out with {folder}. "
                "Name a folder outside it with --topic-cache."
            )
    return TopicWriter(generator, cache)


def _evidence(
    db: Database, collection: Collection, query: str, grades: Mapping[str, int]
) -> TopicEvidence:
    ranked = sorted(grades, key=lambda doc_id: (-grades[doc_id], doc_id))

    def excerpts(doc_ids: list[str]) -> Iterator[Excerpt]:
        for each in read_versions(db, [collection.versions[doc] for doc in doc_ids[:DOCUMENTS]]):
            text = cut(each.abstract or "", LONGEST_EXCERPT)
            text = text or cut(each.full_text or "", LONGEST_EXCERPT)
            yield Excerpt(grades[each.doc_id], cut(each.title or "", LONGEST_TITLE), text)

    return TopicEvidence(
        query,
        tuple(excerpts([doc_id for doc_id in ranked if grades[doc_id] > 0])),
        tuple(excerpts([doc_id for doc_id in ranked if grades[doc_id] <= 0])),
    )
