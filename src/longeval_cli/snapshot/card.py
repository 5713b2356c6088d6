"""A snapshot's data card. It is made from the public manifest alone, so it can reveal no more."""

import re
from collections.abc import Iterable, Iterator, Sequence

from msgspec import UNSET

from longeval_cli.snapshot import manifest as spec
from longeval_cli.snapshot.contents import MAKERS
from longeval_cli.snapshot.manifest import JUDGMENTS, MANIFEST, QRELS, TOPICS, Manifest, Selection
from longeval_cli.snapshot.originals import LAYOUTS
from longeval_cli.support import terminal

_POSITION_BIAS = {
    "assumed": "Position bias was assumed to be 1/rank, not measured: too few clicked results "
    "were shown at several ranks.",
    "supplied": "Position bias was supplied by the organisers, not estimated from this log.",
}


def data_card(manifest: Manifest) -> str:
    return "\n\n".join(_blocks(manifest))


def _blocks(manifest: Manifest) -> Iterator[str]:
    names = (name for name in (manifest.collection, manifest.snapshot) if name is not None)
    yield f"# {': '.join(map(code, names))}"
    what = "A snapshot of an information-retrieval test collection"
    tool = f"{manifest.tool.name} {manifest.tool.version}"
    if manifest.imported:
        dated = f" It is dated {manifest.start[:7]}." if manifest.start else ""
        layout = LAYOUTS[manifest.imported.layout]
        yield f"{what}, converted from {layout}'s layout by {tool}.{dated}"
        yield from _contents(manifest)
        yield (
            f"## Credit\n\nThe labels are the work of {credited(manifest)}, and are unchanged. "
            f"`{JUDGMENTS}` repeats them. The original's documentation says how they and the "
            "queries were made: cite it when you use this copy."
        )
        yield _table(("grade", "labels"), manifest.counts.grades.items())
        if manifest.topics:
            yield f"`{TOPICS}` has the original topics. A topic's title is the query."
    elif selection := manifest.selection:
        yield (
            f"{what}, made from a search log by {tool}. It covers the searches from "
            f"{manifest.start} up to, but not including, {manifest.end} (UTC)."
        )
        yield _version(manifest.version, manifest.revises)
        yield from _contents(manifest)
        yield from _selection(manifest, selection)
        yield from _privacy(selection)
        yield from _labels(manifest, selection)
        yield from _judgments(manifest)
        yield from _topics(manifest, manifest.topics) if manifest.topics else ()
    unstated = "No licence is stated. Ask the publisher before you use it."
    yield f"## Licence\n\n{code(manifest.licence) if manifest.licence else unstated}"


def _version(number: int, revises: spec.Revises | None) -> str:
    opening = f"## Version\n\nThis is version {number}."
    if not revises:
        return f"{opening} A correction would be a new version beside it."
    return (
        f"{opening} It revises version {number - 1}, whose `{MANIFEST}` has the SHA-256 "
        f"`{revises.manifest_sha256}`.\n\n- Reason: {code(revises.reason)}\n"
        f"- Changes: {'; '.join(revises.changes) or 'none in the data'}."
    )


def _contents(manifest: Manifest) -> Iterator[str]:
    counts = manifest.counts
    labels = f"{counts.qrels_pairs:,}, in `{QRELS}` (query, 0, document, grade)"
    if manifest.withheld:
        labels = "withheld by the publisher. The manifest has their checksums"
    packed = manifest.documents and f"{counts.documents:,}, in `documents/` (JSON lines)"
    yield (
        f"## Contents\n\n- Queries: {counts.queries:,}, in `{spec.QUERIES}` (id, tab, text).\n"
        f"- Labels: {labels}.\n- Documents: {packed or 'not included'}."
    )
    if manifest.query_labels:
        yield f"Query labels are in `{spec.QUERY_LABELS}` (id, then a column for each label):"
        yield "\n".join(
            f"- {code(name)}, for {of.queries:,} of the queries: assigned {MAKERS[of.made_by]}."
            for name, of in manifest.query_labels.items()
        )
    yield (
        f"`{MANIFEST}` has all settings, and each file's checksum. "
        "To check a copy, run `longeval-cli verify .` in this folder."
    )


def credited(manifest: Manifest) -> str:
    """Who made an imported collection's labels."""
    named = manifest.imported and manifest.imported.assessors
    return code(named) if named else "the original collection's assessors"


def _selection(manifest: Manifest, selection: Selection) -> Iterator[str]:
    yield "## How the queries were selected"
    counts, columns = manifest.counts, ("queries", "searches", "clicks")
    rows = ([_one_line(s.step), s.queries, s.searches, s.clicks] for s in manifest.funnel)
    yield _table(("remaining after", *columns), rows)
    yield (
        f"Queries released: {counts.queries:,} of these {counts.queries_passing_filter:,}. "
        f"Left out for too few clicks: {counts.queries_below_floor:,}. "
        f"Left out for having no relevant document: {counts.queries_without_positive_label:,}."
    )
    if counts.queries_held_out:
        yield f"Held out, to be new in a later snapshot: {counts.queries_held_out:,}."
    if ways := selection.merge_queries:
        yield (
            f"Queries that differ only in {codes(ways)} are one query, whose id is that of their "
            "merged form."
        )
    if counts.queries_removed:
        yield (
            f"Removed by revisions: {counts.queries_removed:,}. The table, the manifest's sums by "
            "day and rank, the click model and the query labels describe the log before that."
        )


def _privacy(selection: Selection) -> Iterator[str]:
    yield "## Privacy"
    gate, who = selection.privacy, selection.privacy.count_by
    shared = (
        f"Each query was searched by at least {gate.min_users:,} distinct {who}s in this period."
        if gate.min_users > 1
        else f"A query is included even if only one {who} searched for it."
    )
    if who == "session":
        shared += " One person can have many sessions."
    personal = (
        "Queries with recognisable personal data, such as e-mail addresses or phone numbers, "
        "were dropped."
        if gate.personal_data == "drop"
        else "Queries were not screened for personal data."
    )
    yield f"{shared} {personal} No user or session id is included. This is not anonymity."
    if (cap := selection.max_searches_per_user) is UNSET:
        return
    if gate.min_users > 1:
        yield (
            f"A query has click labels only if at least {gate.min_users:,} {who}s clicked one of "
            "its results. A result is labelled, or enters the corpus for having been shown, only "
            "if as many were shown it. A query's text is a spelling that as many typed, or else "
            "its normal form."
        )
    yield (
        f"Of one user's searches for a query, only the first {cap:,} count, with their later pages."
        if cap
        else "All of a user's repeated searches count, so one person may have decided a label."
    )


def _labels(manifest: Manifest, selection: Selection) -> Iterator[str]:
    yield "## How the labels were made"
    relevance, ranked = manifest.relevance, bool(manifest.statistics.ranks)
    model = relevance.model
    options = [f"{key}={value}" for key, value in relevance.discretizer.items() if key != "type"]
    yield (
        f"The labels {'that no judgment replaces ' if relevance.judgment_scale else ''}"
        "are estimated from clicks. No assessor judged them. They cover only documents "
        "that the site's search engine showed, so a document without a label may be relevant, and "
        "systems that rank like that engine have an advantage."
    )
    facts = {
        "Counted as clicks": codes(selection.click_types),
        "Click model": code(model.name) if model else "the publisher's own, not recorded",
        "From scores to grades": codes([relevance.discretizer.get("type", ""), *options]),
        "Clicks that a query needs": relevance.min_clicks,
    }
    yield "\n".join(f"- {name}: {value}." for name, value in facts.items() if value)
    if not ranked:
        yield "The log has no rankings, so only results that enough users clicked have a label."
    elif strong := selection.strong:
        stay = [f"a stay of {strong.dwell:g} seconds"] if strong.dwell else []
        yield (
            f"Strong signals ({', '.join([*map(code, strong.types), *stay])}) raise a result by "
            "one grade, if enough of those who clicked it gave one."
        )
    if model and ranked and selection.max_searches_per_user is not UNSET:
        yield (
            "A grade above 0 needs a click, and a 0 a click or at least an even chance that the "
            "result was seen. Other pairs are unlabelled."
        )
    if model and model.examination and model.examination.source in _POSITION_BIAS:
        yield _POSITION_BIAS[model.examination.source]
    if model and isinstance(how := model.perseverance, dict) and how.get("source") == "assumed":
        yield "How soon users give up was assumed, not measured."
    if not manifest.withheld:
        yield _table(("grade", "labels"), manifest.counts.grades.items())


def _judgments(manifest: Manifest) -> Iterator[str]:
    def amount(count: int, file: str) -> str:
        return f"withheld, in `{file}`" if manifest.withheld else f"{count:,}, in `{file}`"

    counts, scale = manifest.counts, manifest.relevance.judgment_scale
    if scale or manifest.relevance.model_grades:
        yield "## Judgments and model grades"
    if scale:
        yield (
            f"People's judgments: {amount(counts.judgments, JUDGMENTS)}, on their own scale. In "
            f"`{QRELS}` they replace click labels, with these grades: "
            f"{', '.join(f'{own} as {grade}' for own, grade in scale.items())}. "
            f"Click labels alone: {amount(counts.click_labels, spec.CLICK_LABELS)}."
        )
    if manifest.relevance.model_grades:
        yield (
            f"Model grades: {amount(counts.model_grades, spec.MODEL_GRADES)}. They are "
            "model-labelled, may be wrong, and are not in the qrels."
        )


def _topics(manifest: Manifest, topics: spec.Topics) -> Iterator[str]:
    yield "## Topics"
    generator = topics.generator
    how = (
        "model-written: the generator {} wrote them from the query and its labelled documents, "
        "and they may be wrong"
        if generator.kind == "model"
        else "extractive: the generator {} put them together from the query and passages of its "
        "labelled documents, with no language model"
    )
    yield (
        f"`{TOPICS}` has a topic for each query. Its title is the query. Its description and "
        f"narrative are {how.format(code(generator.name))}. No searcher or assessor wrote them."
    )
    if version := topics.written_for_version:
        yield f"They were written from the labels of version {version}."
    if empty := manifest.counts.empty_topics:
        removed = ", or a document behind them was removed" if version else ""
        yield f"Topics with only a title: {empty:,}. The model refused to write them{removed}."
    yield "The topics reveal the qrels, " + (
        "so they are withheld along with them."
        if manifest.withheld
        else "so a run that reads a description or a narrative has seen the labels, and cannot be "
        "compared with one that reads only the query."
    )


def _table(header: tuple[str, ...], rows: Iterable[Sequence[object]]) -> str:
    """As a code block. No row can close it, since each ends in a figure."""
    return f"```text\n{terminal.table(header, rows)}\n```"


def _one_line(text: object) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())


def code(text: object) -> str:
    """A code span, in which Markdown reads no markup, HTML or link."""
    line = _one_line(text)
    fence = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    return f"{fence} {line} {fence}" if "`" in line or not line else f"`{line}`"


def codes(texts: Iterable[object]) -> str:
    return ", ".join(map(code, texts))
