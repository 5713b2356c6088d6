"""A leaderboard as tables, as a page, and as a file of findings for each team."""

from dataclasses import replace
from pathlib import Path

from longeval_cli.analysis.formats import Grid, figure, formatted
from longeval_cli.analysis.grids import score_table
from longeval_cli.analysis.leaderboard import Board, Leaderboard, Standings
from longeval_cli.analysis.report.page import write_page
from longeval_cli.judging.submissions import describe
from longeval_cli.snapshot.reader import is_snapshot
from longeval_cli.support.errors import InputError
from longeval_cli.support.files import write_text

_PAGE = "leaderboard.html"


def format_leaderboard(result: Leaderboard, format: str = "text") -> str:
    """As `text`, `json`, `csv`, `markdown` or `latex`."""
    faults = [
        [each.name, ", ".join(each.passed) or "none", ", ".join({f.code: 0 for f in each.errors})]
        for each in result.submissions
        if each.errors
    ]
    title = "Submissions with errors, which are ranked only where they have a valid run."
    failed = Grid(title, ["submission", "valid runs", "errors"], faults, names=3)
    return formatted(result, format, [*(_table(result, *each) for each in result.boards), failed])


def write_leaderboard(result: Leaderboard, folder: str | Path) -> None:
    """Write `leaderboard.html`, and `findings/NAME.txt` for each team's folder or zip."""
    if home := next(filter(is_snapshot, Path(folder, "findings").resolve().parents), None):
        raise InputError(f"{folder} is inside the snapshot {home}. Write to another folder.")
    boards = [(name, board, _table(result, name, board)) for name, board in result.boards]
    boards.sort(key=lambda each: each[0] in result.snapshots)  # the board over time first
    write_page(Path(folder, _PAGE), _PAGE, (), result=result, boards=boards)
    texts: dict[str, list[str]] = {}
    for each in result.submissions:
        lines = texts.setdefault(each.source, [])
        lines.append(f"{each.name}: {'FAIL' if each.errors else 'PASS'}")
        lines.append(f"Valid runs: {', '.join(each.passed) or 'none'}")
        lines += [*(f"[{f.severity.upper()}] {f.code}: {describe(f)}" for f in each.findings), ""]
    for source, lines in texts.items():
        with write_text(Path(folder, "findings", f"{source}.txt")) as stream:
            stream.write("\n".join(lines))


def _table(result: Leaderboard, title: str, board: Board) -> Grid:
    """That of `compare`, with the places, the new queries and, over time, each snapshot."""
    table, names = score_table(board.all.comparison, f"{title}: "), list(board.all.places)
    cells = {row[0]: row for row in table.rows}
    _, *scores = ((head, [cells[name][n] for name in names]) for n, head in enumerate(table.header))

    def means(of: Standings) -> list[str]:
        found = {n: each.measures[of.measure].mean for n, each in of.comparison.systems.items()}
        return [figure(found.get(name)) for name in names]

    def places(of: Standings) -> list[str]:
        return ["–".join(map(str, dict.fromkeys(of.places[name]))) for name in names]

    lead, notes = 2 if board.all.comparison.ordered_by else 1, list(table.notes)
    columns = [("place", places(board.all)), ("submission", names), *scores[:lead]]
    if board.new and board.new is not board.all:
        columns += [("new: place", places(board.new)), ("new: score", means(board.new))]
    if title in result.snapshots:
        columns += scores[lead:]
    else:
        columns += [(name, means(each.all)) for name, each in result.snapshots.items()]
        counted, table = ", ".join(board.snapshots), replace(table, after=())
        notes.insert(0, f"The score is that of {counted}, and needs a valid run of each.")
    if any(a < b for each in (board.all, board.new) if each for a, b in each.places.values()):
        notes.append("A range of places is a tie: only a star puts one submission above another.")
    count = board.new.comparison.topics if board.new else 0
    notes.append(f"New queries, which have no public labels in an earlier snapshot: {count:,}.")
    rows = [[column[n] for _, column in columns] for n in range(len(names))]
    return replace(table, header=[head for head, _ in columns], rows=rows, names=2, notes=notes)
