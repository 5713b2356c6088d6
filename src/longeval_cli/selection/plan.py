"""The plan: named SQL steps from the linked log to a summary, the same on every engine.

A row's `passed` is how many of the funnel's steps it gets through, in their order. `$rules` is the
number of those before the query rules, context and cap included: a row with that many remains.
A join names its larger side first, so that rankings stream past the rest and are never held.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from longeval_cli.config.filters import SEARCH_LEVELS, Filter, Level, Rule, Strong, label_key
from longeval_cli.engine.base import Engine, Step
from longeval_cli.logs.links import identify_queries, link
from longeval_cli.selection import counts, funnel, people
from longeval_cli.selection.classifiers.base import (
    INTERACTION_ID,
    ROWS,
    Classifier,
    RowClassifier,
    SqlClassifier,
)
from longeval_cli.selection.personal_data import personal
from longeval_cli.selection.rules import Check, select_by_context
from longeval_cli.selection.summary import QUERIES, Selection, Summary, describe
from longeval_cli.store.results import VERDICTS
from longeval_cli.support.columns import among

_SUBJECTS = {
    "sessions": "session_id",
    "results": "search_id",
    "interactions": "interaction_id",
    "queries": "query_id",
}

# `{joins}` and `{fails}` bring in the rules of some levels; see `Plan._apply`.
ALLOWED = Step(
    "allowed", "SELECT visits.* FROM visits {joins} WHERE CASE {fails} ELSE $rules END = $rules"
)
SCREENED = Step(
    "screened", "SELECT visits.*, CASE {fails} ELSE $rules END AS passed FROM visits {joins}"
)
SCREENED_ACTIONS = Step(
    "screened_actions",
    f"""
    SELECT query, search_id, doc_id, type, dwell, {{place}} AS place, {people.PERSON} AS person,
        CASE {{fails}} ELSE $rules END AS passed,
        $any_type OR list_contains($click_types, type) AS is_click
    FROM (SELECT *, {INTERACTION_ID} AS interaction_id FROM actions) a
    LEFT JOIN aliases USING (user_id) {{joins}}
    """,
)
# Without rankings, a place only tells a search's documents apart.
_ANY_PLACE = "dense_rank() OVER (PARTITION BY search_id ORDER BY doc_id)"
# A result that was clicked twice is clicked once, and stays while either click does.
CLICKED = Step(
    "clicked",
    """
    SELECT query, person, search_id, place, max(passed) AS passed,
        count(*) FILTER (WHERE passed = $rules) AS times
    FROM screened_actions WHERE is_click AND place > 0 GROUP BY query, person, search_id, place
    """,
)
ASKED = Step(
    "asked",
    """
    SELECT query, passed, sum(searches)::BIGINT AS searches, count(*) AS users FROM (
        SELECT query, passed, count(*) AS searches FROM screened GROUP BY query, passed, person)
    GROUP BY query, passed
    """,
)
LEFT_OUT = Step(
    "left_out",
    """
    SELECT query, count(*) FILTER (WHERE NOT is_click) AS not_a_click_type,
        count(*) FILTER (WHERE is_click) AS document_not_shown
    FROM screened_actions WHERE passed >= $search_rules AND NOT (is_click AND place > 0)
    GROUP BY query
    """,
)
# Each query within the dates, with what remains of it after the rules on its searches and clicks.
TOTALS = Step(
    "totals",
    """
    SELECT query, query_id, text, furthest, coalesce(searches, 0) AS searches, users,
        coalesce(clicks, 0) AS clicks, coalesce(clicks_with_repeats, 0) AS clicks_with_repeats,
        coalesce(clickers, 0) AS clickers
    FROM texts
    JOIN (SELECT query, max(passed) AS furthest FROM asked GROUP BY query) f USING (query)
    LEFT JOIN (SELECT * FROM asked WHERE passed = $rules) a USING (query)
    LEFT JOIN (
        SELECT query, count(*) AS clickers, sum(results)::BIGINT AS clicks,
            sum(times)::BIGINT AS clicks_with_repeats
        FROM (SELECT query, count(*) AS results, sum(times) AS times FROM clicked
              WHERE passed = $rules GROUP BY query, person)
        GROUP BY query) c USING (query)
    """,
)
GATED = Step(
    "gated",
    """
    SELECT totals.*, CASE WHEN furthest < $rules THEN furthest {fails}
        WHEN users < $min_users THEN $all_rules ELSE $all_rules + 1 END AS passed
    FROM totals {joins}
    """,
)
# How many queries, searches and clicks go no further than each step.
_FUNNEL = """
    SELECT passed, count(*) AS queries, sum(searches)::BIGINT AS searches,
        sum(clicks)::BIGINT AS clicks FROM gated GROUP BY passed
    UNION ALL SELECT passed, 0, sum(searches)::BIGINT, 0 FROM asked
        WHERE passed < $rules GROUP BY passed
    UNION ALL SELECT passed, 0, 0, count(*) FROM clicked WHERE passed < $rules GROUP BY passed
"""
_PASSING = """
    SELECT query_id, text AS query, searches, users, clickers, clicks, clicks_with_repeats,
        coalesce(not_a_click_type, 0) AS not_a_click_type,
        coalesce(document_not_shown, 0) AS document_not_shown
    FROM gated LEFT JOIN left_out USING (query) WHERE passed > $all_rules
"""
_SPELLINGS = """
    SELECT DISTINCT query_id, spelling FROM typed JOIN gated USING (query) WHERE passed > $all_rules
"""
_SPELLED = pa.schema({"query_id": pa.string(), "spelling": pa.string()})
# A list for each search could not spill, so the first places are bits.
CLICK_BITS = Step(
    "click_bits",
    f"""
    SELECT search_id, bit_or(1::BIGINT << (place - 1)::INT) AS bits FROM clicked
    WHERE passed = $rules AND place <= {counts.BITS} GROUP BY search_id
    """,
)
# What remains of the `chosen` queries and showed something. `query` is now a row of those.
# Spark takes quadratic time to hand Python a run of null lists, so `places` is never null.
SESSIONS = Step(
    "sessions",
    f"""
    SELECT number AS query, search_id, time, session_id, person, first_rank, ranking,
        coalesce(bits, 0) AS bits, coalesce(places, []) AS places
    FROM screened
    JOIN (SELECT query, number FROM queries JOIN chosen USING (query_id)) q USING (query)
    LEFT JOIN click_bits USING (search_id)
    LEFT JOIN (SELECT search_id, list(place) AS places FROM clicked
               WHERE passed = $rules AND place > {counts.BITS} GROUP BY search_id) c
        USING (search_id)
    WHERE passed = $rules AND array_length(ranking) > 0
    """,
)
_BY_QUERY = "SELECT * EXCLUDE (session_id) FROM sessions ORDER BY query"
# The log's session ids give way to 1, 2, 3, ... in order of appearance.
_IN_TIME_ORDER = """
    WITH starts AS (
        SELECT session_id, time, search_id FROM sessions WHERE session_id <> ''
        QUALIFY row_number() OVER (PARTITION BY session_id ORDER BY time, search_id) = 1)
    SELECT query, search_id, time, session, first_rank, ranking, bits, places FROM sessions
    LEFT JOIN (SELECT session_id, row_number() OVER (ORDER BY time, search_id) AS session
               FROM starts) s USING (session_id)
    ORDER BY time, search_id
"""


class Plan:
    """A filter on the log that the engine holds. A step is run when it is first needed.

    The engine has `searches`, `interactions` and `spellings`: at least those of the filter's dates,
    and all if a classifier `spans_dates`. `checks` are the rules before the privacy gate.
    """

    def __init__(self, engine: Engine, snapshot_filter: Filter, checks: Sequence[Check] = ()):
        self.engine, self.filter = engine, snapshot_filter
        order = (*SEARCH_LEVELS, "queries")
        cap = snapshot_filter.max_searches_per_user
        # The cap is the last rule on searches, so it counts only those that pass the others.
        self._cap = Check(Rule("results", "exclude", funnel.CAP), {})
        ruled = [*checks, *([self._cap] if cap else [])]
        ruled.sort(key=lambda check: order.index(check.rule.level))
        context = [
            Check(Rule("results", "require", field, values), {})
            for field, values in snapshot_filter.context
        ]
        self._checks, self._fields = [*context, *ruled], len(context)
        self._names = [f"{funnel.CONTEXT}: {field}" for field, _ in snapshot_filter.context] + [
            f"{funnel.CAP} {cap}" if check is self._cap else str(check.rule) for check in ruled
        ]
        levels = [check.rule.level for check in self._checks]
        self._parameters = {
            "search_rules": levels.count("sessions") + levels.count("results"),
            "rules": len(levels) - levels.count("queries"),
            "all_rules": len(levels),
            "any_type": not snapshot_filter.click_types,
            "click_types": list(snapshot_filter.click_types) or [""],
            "by_user": snapshot_filter.privacy.count_by == "user",
            "min_users": snapshot_filter.privacy.min_users,
        }
        self._linked: tuple[int | None, int | None] | None = None
        self._totalled = self._aliased = self._elected = False
        self._matched: set[str] = set()
        self._verdicts: dict[object, str] = {}

    def summary(self, selected: Selection | None = None) -> Summary:
        """Neighbouring queries are counted together, so their documents fit the CPU's cache."""
        selected = selected or self.selection()
        self._choose(selected)
        enough, strong = self.filter.privacy.min_users, self.filter.strong
        if not self.ranked:
            clicked = people.clicked_pairs(self.engine, self._parameters, Strong())
            counted = people.without_rankings(self.engine, self._parameters, clicked)
            return selected.with_counts(counted)
        count = partial(counts.in_parts, enough=enough)
        counted = counts.from_parts(self.engine.gather(_BY_QUERY, count, counts.PARTS), enough)
        if strong:
            clicked = people.clicked_pairs(self.engine, self._parameters, strong)
            counted = people.with_signals(counted, clicked, strong)
        return selected.with_counts(counted)

    @cached_property
    def ranked(self) -> bool:
        """Whether any search within the dates has a ranking. `dated` is the quicker to ask."""
        self._link()
        asked = "SELECT search_id FROM {} WHERE array_length(ranking) > 0 LIMIT 1"
        return any(len(self.engine.fetch(asked.format(name))) for name in ("dated", "pages"))

    def selection(self) -> Selection:
        """The queries that pass the rules and the privacy gate. Only those leave the engine."""
        self._total()
        self._apply(GATED, "queries", keep=True)
        privacy = self.filter.privacy
        names = [funnel.DATES, *self._names, f"{funnel.MIN_USERS} {privacy.min_users}"]
        steps = funnel.from_losses(names, self.engine.fetch(_FUNNEL, self._parameters))
        queries = self.engine.fetch(_PASSING, self._parameters).select(QUERIES.names).cast(QUERIES)
        ruled = self._checks[self._fields :]
        parameters = {c.rule.classifier: c.parameters for c in ruled if c is not self._cap}
        found = Selection(describe(self.filter, parameters), steps, queries.sort_by("query_id"))
        if privacy.personal_data == "keep":
            return found
        risky = personal(found.queries["query"])
        if self.filter.merge_queries:  # the merged form of an address may not look like one
            typed = self.engine.fetch(_SPELLINGS, self._parameters).cast(_SPELLED)
            ids = typed["query_id"].filter(personal(typed["spelling"]))
            risky |= among(found.queries["query_id"], ids)
        return found.narrowed(f"{funnel.PERSONAL_DATA} drop", ~risky)

    def sessions(self, selected: Selection) -> Iterator[pa.RecordBatch]:
        """Rows for `counts.unpacked` by (time, search id), with a `session` number or null."""
        self._choose(selected)
        return self.engine.batches(_IN_TIME_ORDER)

    def rows(self, level: Level, *, all_dates: bool = False) -> str:
        """SQL for the rows that the level's classifiers see."""
        self._link(all_dates)
        if level == "queries":
            self._elect()
        return ROWS[level]

    def verdicts(self, classifier: Classifier) -> str:
        """The name of a result with the subject, label and value that it gives each row."""
        key = (classifier.level, classifier.name, classifier.reads, repr(classifier.parameters()))
        if key not in self._verdicts:
            self._verdicts[key] = self._classify(classifier)
        return self._verdicts[key]

    def _classify(self, classifier: Classifier) -> str:
        if classifier.level == "queries":
            self._total()
        rows = self.rows(classifier.level, all_dates=classifier.spans_dates)
        if classifier.level == "queries":  # the same queries, without a further pass
            rows = "SELECT query_id AS id, text, clicks_with_repeats FROM totals"
        name = f"verdicts_{len(self._verdicts)}"
        if isinstance(classifier, SqlClassifier):
            step = Step(name, classifier.sql)
            self.engine.run(step, classifier.parameters(), keep=classifier.level == "sessions")
        else:
            assert isinstance(classifier, RowClassifier)
            self.engine.map(name, rows, partial(_judged, classifier), VERDICTS)
        return name

    def _link(self, all_dates: bool = False) -> None:
        dates = (None, None) if all_dates else (self.filter.start, self.filter.end)
        if self._linked is None:
            identify_queries(self.engine, self.filter.merge_queries)
        if self._linked != dates:
            link(self.engine, *dates)
            self._linked = dates

    def _visit(self) -> None:
        if not self._aliased:
            self._aliased = True
            self.engine.run(people.ALIASES, keep=True)
            self.engine.run(people.VISITS, self._parameters)

    def _elect(self) -> None:
        if not self._elected:
            self._elected = True
            self._visit()
            people.elect_texts(self.engine, self._parameters, self.filter.merge_queries)

    def _total(self) -> None:
        if self._totalled:
            self._link()
            return
        self._totalled = True
        judges = [each for check in self._checks for each in check.classifiers]
        for classifier in filter(lambda each: each.spans_dates, judges):
            self.verdicts(classifier)
        self._link()
        self._elect()
        if cap := self.filter.max_searches_per_user:
            self._apply(ALLOWED, "sessions", "results", without=self._cap)
            people.find_repeats(self.engine, cap)
        self._apply(SCREENED, "sessions", "results")
        self._apply(SCREENED_ACTIONS, *SEARCH_LEVELS, place="place" if self.ranked else _ANY_PLACE)
        for step in (CLICKED, ASKED, LEFT_OUT, TOTALS):
            self.engine.run(step, self._parameters, keep=True)

    def _apply(
        self,
        step: Step,
        *levels: Level,
        keep: bool = False,
        without: Check | None = None,
        **parts: str,
    ) -> None:
        """Run the step with a join for each rule, and a WHEN clause for the rows that fail it."""
        joins, fails = [], ["WHEN false THEN 0"]
        for number, check in enumerate(self._checks):
            if check.rule.level in levels and check is not without:
                name, subject = self._matching(number), _SUBJECTS[check.rule.level]
                joins.append(f"LEFT JOIN {name} ON {name}.subject = {subject}")
                matched = "NOT NULL" if check.rule.kind == "exclude" else "NULL"
                fails.append(f"WHEN {name}.subject IS {matched} THEN {number}")
        sql = step.sql.format(joins=" ".join(joins), fails=" ".join(fails), **parts)
        self.engine.run(Step(step.name, sql), self._parameters, keep=keep)

    def _matching(self, number: int) -> str:
        """The name of a result with each subject whose verdict matches the rule, once."""
        check, name = self._checks[number], f"matching_{number}"
        if check is self._cap:
            return people.REPEATS.name
        if name in self._matched:
            return name
        self._matched.add(name)
        rule = check.rule
        if number < self._fields:
            select_by_context(self.engine, name, rule.classifier, rule.labels)
            return name
        bound = "value >= $bound" if rule.kind == "min" else "value <= $bound"
        test = "list_contains($labels, label)" if rule.labels else bound
        parts = [f"SELECT subject FROM {self.verdicts(c)} WHERE {test}" for c in check.classifiers]
        if check.matching is not None:
            self.engine.table(f"stored_{number}", pa.table({"subject": check.matching}))
            parts.append(f"SELECT subject FROM stored_{number}")
        sql = f"SELECT DISTINCT subject FROM ({' UNION ALL '.join(parts)})"
        self.engine.run(Step(name, sql), {"labels": [*rule.labels], "bound": rule.bound}, keep=True)
        return name

    def _choose(self, selected: Selection) -> None:
        ids = selected.queries["query_id"]
        numbers = np.arange(len(ids), dtype=np.int32)
        self.engine.table("chosen", pa.table({"query_id": ids, "number": numbers}))
        self.engine.drop(SESSIONS.name)
        self.engine.run(CLICK_BITS, self._parameters, keep=True)
        self.engine.run(SESSIONS, self._parameters)


def _judged(classifier: RowClassifier, rows: pa.Table) -> pa.Table:
    """With the labels as rules compare them."""
    verdicts = pa.concat_tables([VERDICTS.empty_table(), *classifier.judge(rows)]).combine_chunks()
    labels = verdicts["label"].combine_chunks().dictionary_encode()
    keys = pa.array(map(label_key, labels.dictionary.to_pylist()), pa.string())
    return verdicts.set_column(1, "label", keys.take(labels.indices))
