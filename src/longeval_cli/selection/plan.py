"""The plan: a filter's steps from the log to a summary, in their order, on any engine."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib.resources import files

import numpy as np
import pyarrow as pa

from longeval_cli.config.filters import Filter, Level, Rule, Strong, label_key
from longeval_cli.engine.contract import Engine, Step
from longeval_cli.logs.links import identify_queries, link
from longeval_cli.selection import counts, funnel, people
from longeval_cli.selection.classifiers import base
from longeval_cli.selection.classifiers.base import Classifier
from longeval_cli.selection.personal_data import personal
from longeval_cli.selection.summary import QUERIES, Summary, describe
from longeval_cli.store.bulk import to_table
from longeval_cli.store.results import VERDICTS
from longeval_cli.support.arrays import Flags
from longeval_cli.support.columns import Column, among, encode
from longeval_cli.support.errors import some
from longeval_cli.support.files import Json
from longeval_cli.support.terminal import notice
from longeval_cli.support.times import DAY

_SQL = files("longeval_cli.selection").joinpath("plan.sql").read_text("utf-8")
_STEPS: dict[str, str] = dict(re.findall(r"-- step: (\w+)\n(?:--.*\n)*([^;]+);", _SQL))
_PERSON = "CASE WHEN $by_user THEN coalesce(known_as, user_id) ELSE session_id END"
# A page that starts below the end of the one before goes on with that search.
_GOES_ON = """first_rank >= lag(first_rank + greatest(array_length(ranking), 1)) OVER (
    PARTITION BY query, searcher ORDER BY time, first_rank, search_id)"""
# Without rankings, a place only tells a search's documents apart.
_ANY_PLACE = "dense_rank() OVER (PARTITION BY search_id ORDER BY doc_id)"

_SUBJECTS = {
    "sessions": "session_id",
    "results": "search_id",
    "interactions": "interaction_id",
    "queries": "query_id",
}
_WANTED = pa.schema({"fields": pa.string(), "value": pa.string()})


@dataclass(frozen=True)
class Check:
    """A subject matches the rule if it is `matching`, or if one of the `classifiers` says so.

    The first comes from stored verdicts. The plan runs the second.
    """

    rule: Rule
    parameters: Json
    matching: pa.Array | None = None
    classifiers: tuple[Classifier, ...] = ()

    def passes(self, subjects: Column) -> Flags:
        """For the rules outside the plan: on documents, and after the privacy gate."""
        assert self.matching is not None and not self.classifiers
        matched = among(subjects, self.matching)
        return ~matched if self.rule.kind == "exclude" else matched


def classifiers_of(checks: Iterable[Check]) -> list[Classifier]:
    return [each for check in checks for each in check.classifiers]


class Plan:
    """A filter on the log that the engine holds. `checks` are the rules before the privacy gate.

    The engine has `searches`, `interactions` and `spellings`: at least those of the filter's dates,
    and all if a check's classifier `spans_dates`.
    """

    def __init__(self, engine: Engine, snapshot_filter: Filter, checks: Sequence[Check] = ()):
        self.engine, self.filter, self._checks = engine, snapshot_filter, checks
        strong = snapshot_filter.strong or Strong()
        self._parameters = {
            "all": 2**30,
            "any_type": not snapshot_filter.click_types,
            "click_types": [*snapshot_filter.click_types] or [""],
            "strong_types": [*strong.types] or [""],
            "dwell": strong.dwell or 0.0,
            "by_user": snapshot_filter.privacy.count_by == "user",
            "min_users": snapshot_filter.privacy.min_users,
        }
        self._tests: list[str] = []  # as the funnel names them
        self._joins: list[str] = []
        self._fails = ["WHEN false THEN 0"]
        self._totalled = False
        self._verdicts: dict[object, str] = {}
        identify_queries(engine, snapshot_filter.merge_queries)
        if spanning := [each for each in classifiers_of(checks) if each.spans_dates]:
            link(engine)
            for each in spanning:
                self.verdicts(each)
        link(engine, snapshot_filter.start, snapshot_filter.end)

    @cached_property
    def ranked(self) -> bool:
        """Whether any search within the dates has a ranking. `dated` is the quicker to ask."""
        asked = "SELECT search_id FROM {} WHERE array_length(ranking) > 0 LIMIT 1"
        return any(len(self.engine.fetch(asked.format(name))) for name in ("dated", "pages"))

    @cached_property
    def selection(self) -> Summary:
        """The queries that pass the rules and the gate, uncounted. Only those leave the engine."""
        self._total()
        del self._joins[:], self._fails[1:]  # `totals` has the outcome of those
        self._test_rules("queries")
        self._parameters["tests"] = len(self._tests)
        self._run("gated")
        privacy = self.filter.privacy
        names = [funnel.DATES, *self._tests, f"{funnel.MIN_USERS} {privacy.min_users}"]
        found = Summary(
            describe(self.filter, {each.rule.classifier: each.parameters for each in self._checks}),
            funnel.from_losses(names, self._fetch("losses")),
            self._fetch("passing").cast(QUERIES).sort_by("query_id"),
            counts.count_all(()),
        )
        if privacy.personal_data == "keep":
            return found
        risky = personal(found.queries["query"])
        if self.filter.merge_queries:  # the merged form of an address may not look like one
            ids, spellings = (c.cast(pa.string()) for c in self._fetch("passing_spellings").columns)
            risky |= among(found.queries["query_id"], ids.filter(personal(spellings)))
        return found.narrowed(f"{funnel.PERSONAL_DATA} drop", ~risky)

    def summary(self, selected: Summary | None = None) -> Summary:
        """Of the `selection`, or of what later rules have left of it. It can be asked once."""
        self._choose(selected := selected or self.selection)
        enough, strong = self.filter.privacy.min_users, self.filter.strong
        if strong or not self.ranked:
            self._run("visitors")
        # DuckDB would spill these, to make room for the counts.
        self.engine.drop("actions", "typed", "texts", "asked", "totals", "gated")
        if not self.ranked:
            clicked, volume = self._fetch("clicked_pairs"), self._fetch("volume")
            return replace(selected, counts=people.without_rankings(clicked, volume, enough))
        count, sql = partial(counts.in_parts, enough=enough), _STEPS["by_query"]
        found = counts.from_parts(self.engine.gather(sql, count, counts.PARTS), enough)
        if strong:
            found = people.with_signals(found, self._fetch("clicked_pairs"), strong)
        return replace(selected, counts=found)

    def sessions(self, selected: Summary) -> Iterator[pa.RecordBatch]:
        """Rows for `counts.unpacked` by (time, search id), with a `session` number or null."""
        self._choose(selected)
        return self.engine.batches(_STEPS["by_time"])

    def rows(self, level: Level) -> Iterator[pa.RecordBatch]:
        """What the level's classifiers see, by id."""
        if level == "queries":
            self._elect_texts()
        return self.engine.batches(f"{base.ROWS[level]} ORDER BY id")

    def verdicts(self, classifier: Classifier) -> str:
        """The name of a result with the subject, label and value that it gives each row."""
        key = (classifier.level, classifier.name, classifier.reads, repr(classifier.parameters()))
        if key in self._verdicts:
            return self._verdicts[key]
        rows = base.ROWS[classifier.level]
        if classifier.level == "queries":  # the same queries, without a further pass
            self._total()
            rows = "SELECT query_id AS id, text, clicks_with_repeats FROM totals"
        name = self._verdicts[key] = f"verdicts_{len(self._verdicts)}"
        if isinstance(classifier, base.SqlClassifier):
            step = Step(name, classifier.sql)
            self.engine.run(step, classifier.parameters(), keep=classifier.level == "sessions")
        else:
            assert isinstance(classifier, base.RowClassifier)
            self.engine.map(name, rows, partial(_judged, classifier), VERDICTS)
        return name

    def _elect_texts(self) -> None:
        self._run("aliases")
        self._run("visits", keep=False)
        self._run("typed", "popular")
        self._run("undecided", keep=False)
        forms = partial(people.forms, self.filter.merge_queries)
        self.engine.map("forms", "SELECT DISTINCT spelling FROM undecided", forms, people.FORMS)
        self._run("texts")
        self.engine.drop("popular", "forms")

    def _total(self) -> None:
        """Name the queries' `totals`, once."""
        if self._totalled:
            return
        self._totalled = True
        self._elect_texts()
        for field, values in self.filter.context:
            self._test_context(field, values)
        self._test_rules("sessions")
        self._test_rules("results")
        self._run("screened", keep=False)
        # The cap is the last test of searches, so it counts only those that pass the others.
        if cap := self.filter.max_searches_per_user:
            self._parameters["cap"] = cap
            self._run("repeaters")
            # Most logs have no later pages, and rankings are slow to read.
            paged = len(self.engine.fetch("SELECT query FROM repeaters WHERE paged LIMIT 1"))
            self._run("repeats", goes_on=_GOES_ON if paged else "false")
            self.engine.drop("repeaters")
            self._test(f"{funnel.CAP} {cap}", "results", "repeats", excludes=True)
            self._run("screened", keep=False)
        self._parameters["search_tests"] = len(self._tests)
        self._test_rules("interactions")
        self._run("screened_actions", keep=False, place="place" if self.ranked else _ANY_PLACE)
        self._run("clicked", "asked", "left_out", "totals")

    def _test(self, title: str, level: Level, name: str, *, excludes: bool = False) -> None:
        """A row must, or must not, be a `subject` of the result `name`, which has each once."""
        failing = "NOT NULL" if excludes else "NULL"
        self._joins.append(f"LEFT JOIN {name} ON {name}.subject = {_SUBJECTS[level]}")
        self._fails.append(f"WHEN {name}.subject IS {failing} THEN {len(self._tests)}")
        self._tests.append(title)

    def _test_rules(self, level: Level) -> None:
        for check in (each for each in self._checks if each.rule.level == level):
            rule, name = check.rule, f"matching_{len(self._tests)}"
            bound = "value >= $bound" if rule.kind == "min" else "value <= $bound"
            test = "list_contains($labels, label)" if rule.labels else bound
            parts = [f"{self.verdicts(each)} WHERE {test}" for each in check.classifiers]
            if check.matching is not None:
                self.engine.table(f"stored_{name}", pa.table({"subject": check.matching}))
                parts.append(f"stored_{name}")
            subjects = " UNION ALL ".join(f"SELECT subject FROM {part}" for part in parts)
            step = Step(name, f"SELECT DISTINCT subject FROM ({subjects})")
            self.engine.run(step, {"labels": [*rule.labels], "bound": rule.bound}, keep=True)
            self._test(str(rule), level, name, excludes=rule.kind == "exclude")

    def _test_context(self, field: str, values: Collection[str]) -> None:
        """A search's field, such as its locale, must have one of the values. One it lacks is ''."""
        name, fields = f"matching_{len(self._tests)}", "coalesce(context, '{}')"
        distinct = f"SELECT DISTINCT {fields} AS fields FROM dated"
        self.engine.map("wanted", distinct, partial(_wanted, field, values), _WANTED)
        chosen = f"SELECT search_id AS subject FROM dated SEMI JOIN wanted ON fields = {fields}"
        self.engine.run(Step(name, chosen), keep=True)
        found = self.engine.fetch("SELECT DISTINCT value FROM wanted")["value"].to_pylist()
        if absent := [value for value in values if value not in found]:
            notice(f"No search within the dates has {some(absent)} as its {field!r}.")
        self._test(f"{funnel.CONTEXT}: {field}", "results", name)

    def _choose(self, selected: Summary) -> None:
        ids = selected.queries["query_id"]
        numbers = np.arange(len(ids), dtype=np.int32)
        self.engine.table("selected", pa.table({"query_id": ids, "number": numbers}))
        self._run("click_bits")
        self._run("chosen", "sessions", keep=False)

    def _run(self, *names: str, keep: bool = True, **fragments: str) -> None:
        for name in names:
            self.engine.run(Step(name, self._sql(name, **fragments)), self._parameters, keep=keep)

    def _fetch(self, name: str) -> pa.Table:
        return self.engine.fetch(self._sql(name), self._parameters)

    def _sql(self, name: str, **fragments: str) -> str:
        fragments |= {"joins": " ".join(self._joins), "fails": " ".join(self._fails)}
        fragments |= {"person": _PERSON, "interaction_id": base.INTERACTION_ID}
        return _STEPS[name].format(bits=counts.BITS, day=DAY, **fragments)


def _judged(classifier: base.RowClassifier, rows: pa.Table) -> pa.Table:
    """With the labels as rules compare them."""
    verdicts = classifier.judge(rows)
    codes, labels = encode(verdicts["label"])
    keys = pa.array(map(label_key, labels.to_pylist()), pa.string())
    return verdicts.set_column(1, "label", keys.take(codes))


def _wanted(field: str, values: Collection[str], contexts: pa.Table) -> pa.Table:
    found = ((t, json.loads(t).get(field, "").lower()) for t in contexts["fields"].to_pylist())
    return to_table([(text, value) for text, value in found if value in values], _WANTED)
