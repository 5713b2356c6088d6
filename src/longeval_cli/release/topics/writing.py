"""Writing a snapshot's topics, from released text alone."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from longeval_cli import plugins
from longeval_cli.errors import InputError, PluginError, shorten
from longeval_cli.evaluation.inputs import read_qrels
from longeval_cli.files import Json, fingerprint, write_json, write_text
from longeval_cli.http import HttpError
from longeval_cli.progress import bar, notice
from longeval_cli.release.contents import read_queries
from longeval_cli.release.documents import Collection
from longeval_cli.release.manifest import QRELS, TOPICS
from longeval_cli.release.topics.base import (
    Excerpt,
    Texts,
    TopicEvidence,
    TopicGenerator,
    checked,
    cut,
    public_name,
)
from longeval_cli.release.topics.records import Origin, Topic, TopicsEntry
from longeval_cli.release.topics.registry import load_topic_generator
from longeval_cli.release.withholding import within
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

        Returns the manifest's entry.
        """
        queries, qrels = read_queries(public), read_qrels(labels / QRELS)
        origin = Origin(public_name(self.generator.name), self.generator.kind)
        with write_text(labels / TOPICS) as stream, bar("Writing", "topics", len(queries)) as shown:
            for done, (query_id, query) in enumerate(queries.items()):
                evidence = _evidence(db, collection, query, qrels[query_id])
                try:
                    topic = Topic(query_id, query, *self._texts(evidence), origin)
                except (HttpError, PluginError, KeyboardInterrupt):
                    if self.generator.version:
                        notice(
                            f"Stopped at the topic for {shorten(query)}, with {done:,} of "
                            f"{len(queries):,} kept in {self.cache}. Run it again to resume."
                        )
                    raise
                stream.write(json.dumps(asdict(topic), ensure_ascii=False) + "\n")
                shown.update()
        return asdict(TopicsEntry(origin))

    def _texts(self, evidence: TopicEvidence) -> Texts:
        generator = self.generator
        if not generator.version:
            return self._ask(evidence)
        key = fingerprint(generator.name, generator.version, asdict(evidence))
        path = self.cache / f"{key}.json"
        with suppress(FileNotFoundError, ValueError):  # a damaged entry is asked for again
            return checked(json.loads(path.read_bytes()))
        write_json(path, texts := self._ask(evidence))
        return texts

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
