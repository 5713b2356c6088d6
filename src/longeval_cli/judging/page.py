"""The judging page: a sheet as one HTML file, which is graded in a browser and saved as TSV."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from longeval_cli.indexing.stopwords import ENGLISH
from longeval_cli.judging.scale import CANNOT_JUDGE, GRADES
from longeval_cli.support.files import fingerprint, write_text
from longeval_cli.support.sheets import sheet_line


def write_page(path: Path, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Show each row's `query`, `doc_id` and other `doc_` columns, and ask for its `grade`.

    The page saves what `write_sheet` would write for the same rows with their grades.
    """
    fields = [name for name in header if name.startswith("doc_") and name != "doc_id"]
    sheet = {
        # Browsers give all local files one store. The name keeps apart two assessors' equal sheets.
        "key": f"longeval-cli/{fingerprint(path.name, header, rows)}",
        "file": f"{path.stem}.tsv",
        "header": sheet_line(header),
        "fields": [name.removeprefix("doc_") for name in fields],
        "unmarked": sorted(ENGLISH),
        "pairs": [_pair(header, row, fields) for row in rows],
    }
    style, script = _template("page.css"), _template("page.js")
    page = Environment(autoescape=True, undefined=StrictUndefined, keep_trailing_newline=True)
    with write_text(path) as stream:
        stream.writelines(
            page.from_string(_template("page.html")).generate(
                name=path.stem,
                sheet=sheet,
                grades=GRADES,
                cannot_judge=CANNOT_JUDGE,
                style=style,
                script=script,
                digest=_digest,
            )
        )


def _pair(header: Sequence[str], row: Sequence[object], fields: list[str]) -> dict[str, object]:
    cells = {
        name: "" if cell is None else str(cell) for name, cell in zip(header, row, strict=True)
    }
    at = header.index("grade")
    return {
        "query": cells.get("query") or f"Query {cells['query_id']}",
        "document": cells["doc_id"],
        "texts": [cells[name] for name in fields],
        "grade": cells["grade"],
        # The saved line on each side of the grade, so that the script needs no rules of quoting.
        "before": sheet_line([*row[:at], 0]).removesuffix("0\n"),
        "after": sheet_line([0, *row[at + 1 :]]).removeprefix("0"),
    }


def _template(name: str) -> str:
    return (files(__package__) / "templates" / name).read_text("utf-8")


def _digest(code: str) -> str:
    """How a content security policy names the one script or style that it allows."""
    return f"sha256-{base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()}"
