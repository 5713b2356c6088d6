"""Writing a snapshot's topics, from released text alone."""

from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

from longeval_cli.config.chat import CachedModel, RefusedError
from longeval_cli.snapshot.reader import read_documents
from longeval_cli.snapshot.relevance import Grades
from longeval_cli.snapshot.topics.generators import load_topic_generator
from longeval_cli.snapshot.topics.records import (
    Excerpt,
    Origin,
    Texts,
    Topic,
    TopicEvidence,
    TopicGenerator,
    checked,
    cut,
    public_name,
)
from longeval_cli.snapshot.withholding import within
from longeval_cli.support import plugins
from longeval_cli.support.errors import InputError, PluginError, shorten
from longeval_cli.support.files import fingerprint
from longeval_cli.support.http import HttpError
from longeval_cli.support.progress import bar, notice

DOCUMENTS = 5  # per query, of the relevant ones and again of the others
LONGEST_TITLE, LONGEST_EXCERPT = 200, 1000  # characters


@dataclass(frozen=True)
class TopicWriter:
    generator: TopicGenerator
    cache: Path

    @property
    def origin(self) -> Origin:
        return Origin(public_name(self.generator.name), self.generator.kind)

    def topics(self, queries: Mapping[str, str], qrels: Grades, folder: Path) -> Iterator[Topic]:
        """From the documents in `folder`. A query that the model refuses gets empty texts."""
        chosen = {key: _chosen(qrels[key]) for key in queries}
        texts = _texts(folder, {doc for sides in chosen.values() for ids in sides for doc in ids})

        def excerpts(key: str, side: int) -> tuple[Excerpt, ...]:
            return tuple(Excerpt(qrels[key][doc], *texts[doc]) for doc in chosen[key][side])

        evidence = (
            TopicEvidence(q.strip(), excerpts(key, 0), excerpts(key, 1))
            for key, q in queries.items()
        )
        refusals = []
        try:
            with (
                bar("Writing", "topics", len(queries)) as shown,
                closing(self._answers(evidence)) as answers,
            ):
                for query_id, (asked, reply) in zip(queries, answers, strict=True):
                    if isinstance(reply, RefusedError):
                        refusals.append(f"{shorten(asked.query)} got {reply}")
                        reply = "", ""
                    yield Topic(query_id, asked.query, *reply, self.origin)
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


def _chosen(grades: Mapping[str, int]) -> tuple[list[str], list[str]]:
    """The relevant documents and the others, highest grade first."""
    ranked = sorted(grades, key=lambda doc_id: (-grades[doc_id], doc_id))
    relevant = sum(grade > 0 for grade in grades.values())
    return ranked[:relevant][:DOCUMENTS], ranked[relevant:][:DOCUMENTS]


def _texts(folder: Path, wanted: set[str]) -> dict[str, tuple[str, str]]:
    """The title and the start of the text, by id."""
    return {
        each["id"]: (
            cut(each["title"] or "", LONGEST_TITLE),
            cut(each["abstract"] or "", LONGEST_EXCERPT)
            or cut(each["fullText"] or "", LONGEST_EXCERPT),
        )
        for each in read_documents(folder)
        if each["id"] in wanted
    }
