"""A leaderboard as tables, as a page, and as a file of findings for each team."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from longeval_cli.analysis import formats, tables
from longeval_cli.analysis.formats import UNDEFINED, Table
from longeval_cli.analysis.leaderboard import Board, Leaderboard, Ranking
from longeval_cli.analysis.report.page import render
from longeval_cli.judging.submissions import describe
from longeval_cli.snapshot.reader import is_snapshot
from longeval_cli.support.errors import InputError, one_of
from longeval_cli.support.files import write_text


def format_leaderboard(result: Leaderboard, format: str = "text") -> str:
    """As `text`, `json`, `csv`, `markdown`, `latex` or `html`."""
    if format not in (choices := (*tables.FORMATS, "html")):
        raise InputError(f"There is no format {format!r}. {one_of(format, choices)}")
    if format == "json":
        return json.dumps(asdict(result), indent=2, allow_nan=False)
    if format == "csv":
        return formats.comma_separated(*as_rows(result))
    boards = [(name, board, _table(result, name, board)) for name, board in _boards(result)]
    if format == "html":
        boards.sort(key=lambda each: each[1] is not result.over_time or each[0] in result.snapshots)
        return render("leaderboard.html", result=result, boards=boards).rstrip()
    shown = [*(table for _, _, table in boards), _verdicts(result)]
    return "\n\n".join(map(getattr(formats, format), (each for each in shown if each.rows)))


def write_leaderboard(result: Leaderboard, folder: str | Path) -> None:
    """Write `leaderboard.html`, and `findings/NAME.txt` for each team's folder or zip."""
    if home := next(filter(is_snapshot, Path(folder, "findings").resolve().parents), None):
        raise InputError(f"{folder} is inside the snapshot {home}. Write to another folder.")
    texts = {"leaderboard.html": [format_leaderboard(result, "html")]}
    for each in result.submissions:
        lines = texts.setdefault(f"findings/{each.source}.txt", [])
        lines.append(f"{each.name}: {'FAIL' if each.errors else 'PASS'}")
        lines.append(f"Valid runs: {', '.join(each.passed) or 'none'}")
        lines += (f"[{f.severity.upper()}] {f.code}: {describe(f)}" for f in each.findings)
        lines.append("")
    for name, lines in texts.items():
        with write_text(Path(folder, name)) as stream:
            stream.write("\n".join(lines).rstrip() + "\n")


def _boards(result: Leaderboard) -> Iterator[tuple[str, Board]]:
    yield from result.snapshots.items()
    if result.over_time:
        yield "Over time", result.over_time


def _table(result: Leaderboard, title: str, board: Board) -> Table:
    """That of `compare`, with the places, the new queries and, over time, each snapshot."""
    ranking, names = board.all, list(board.all.places)
    table = tables.score_table(ranking.comparison, names, f"{title}: ")
    cells = {row[0]: row for row in table.rows}
    _, *scores = zip(table.header, zip(*map(cells.__getitem__, names), strict=True), strict=True)
    lead = 2 if ranking.comparison.ordered_by else 1

    def means(of: Ranking) -> list[str]:
        found = {
            name: each.measures[of.measure].mean for name, each in of.comparison.systems.items()
        }
        return [UNDEFINED if (mean := found.get(name)) is None else f"{mean:.4f}" for name in names]

    def places(of: Ranking) -> list[str]:
        return ["–".join(map(str, dict.fromkeys(of.places[name]))) for name in names]

    columns = [("place", places(ranking)), ("submission", names), *scores[:lead]]
    if board.new and board.new is not ranking:
        columns += [("new: place", places(board.new)), ("new: score", means(board.new))]
    notes, count = list(table.notes), board.new.comparison.topics if board.new else 0
    if title in result.snapshots:
        columns += scores[lead:]
    else:
        columns += [(name, means(each.all)) for name, each in result.snapshots.items()]
        notes.insert(
            0, f"The score is that of {', '.join(board.snapshots)}, and needs a valid run of each."
        )
    if any(a < b for each in (ranking, board.new) if each for a, b in each.places.values()):
        notes.append("A range of places is a tie: only a star puts one submission above another.")
    notes.append(f"New queries, which have no public labels in an earlier snapshot: {count:,}.")
    header, values = zip(*columns, strict=True)
    rows = [list(row) for row in zip(*values, strict=True)]
    return Table(
        table.title, list(header), rows, 2, notes, table.after if title in result.snapshots else ()
    )


def _verdicts(result: Leaderboard) -> Table:
    failed = [each for each in result.submissions if each.errors]
    rows = [
        [each.name, ", ".join(each.passed) or "none", ", ".join({f.code: 0 for f in each.errors})]
        for each in failed
    ]
    title = "Submissions with errors, which are ranked only where they have a valid run."
    return Table(title, ["submission", "valid runs", "errors"], rows, names=3)


def as_rows(result: Leaderboard) -> tuple[Sequence[str], list[list[object]]]:
    header = ("snapshot", "queries", "best_place", "worst_place", *tables.COLUMNS)
    rows = []
    for name, board in _boards(result):
        for queries, ranking in (("all", board.all), ("new", board.new)):
            for record in tables.records_of(ranking.comparison, ranking.places) if ranking else ():
                best, worst = (ranking or board.all).places[str(record["system"])]
                rows.append([name, queries, best, worst, *map(record.get, tables.COLUMNS)])
    return header, rows
