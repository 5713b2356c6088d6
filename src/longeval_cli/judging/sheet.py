"""The sheet that assessors fill in.

Spreadsheets turn ids into numbers or dates, and round probabilities. So each row has a key that
they leave alone, which holds both exactly, and tells how many rows there were.
"""

import gzip
import re
import zlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

from longeval_cli.errors import InputError, shorten, some
from longeval_cli.files import fingerprint, is_gzip
from longeval_cli.judging.design import Pair
from longeval_cli.progress import notice
from longeval_cli.sheets import from_text, read_sheet, write_sheet

_KEY = "sample_key"
_HEADER = re.compile(rb"(?im)^(?!#)(?=.*\bgrade\b).*\b(sample[ _-]key|probability)\b")
_GRADE = re.compile(r"\+?([0-9]{1,9})(?:[.,]00?)?")
_SAFE_ID = re.compile(r"[1-9][0-9]{0,10}|[^\W\d].*")  # as opposed to 007, 1E5 or 1-2


@dataclass(frozen=True)
class _Key:
    sample: str
    topics: int  # in the sample
    rows: int  # of the pair's topic
    pair: Pair

    def __str__(self) -> str:
        pair = self.pair
        counts = (self.topics, self.rows, pair.stratum, pair.drawn, pair.size)
        ids = (quote(name, safe="") for name in (pair.topic, pair.document))
        body = "/".join([self.sample, *map(str, counts), *ids])
        return f"{body}/{_checksum(body)}"


def _checksum(body: str) -> str:
    return f"{zlib.crc32(body.encode()):08x}"


def write_pairs(
    path: Path,
    pairs: Sequence[Pair],
    *,
    columns: Sequence[str] = (),
    texts: Callable[[Pair], Sequence[str]] = lambda _: (),
    grades: Mapping[Pair, int] | None = None,
) -> None:
    """By query, and within one by a hash, which tells nothing of ranks or systems."""
    rows = Counter(pair.topic for pair in pairs)
    sample = "s" + fingerprint(sorted(map(repr, pairs)))[:8]
    write_sheet(
        path,
        ["query_id", "doc_id", *columns, "grade", "probability", _KEY],
        (
            [
                *(pair.topic, pair.document, *texts(pair)),
                grades[pair] if grades else "",
                pair.probability,
                str(_Key(sample, len(rows), rows[pair.topic], pair)),
            ]
            for pair in sorted(pairs, key=lambda p: (p.topic, fingerprint(p.topic, p.document)))
        ),
    )


def is_sheet(path: Path) -> bool:
    """Whether it has a sheet's header. A pipe is not looked at, as that would use it up."""
    if not path.is_file():
        return False
    try:
        with (gzip.open if is_gzip(path) else open)(path, "rb") as stream:
            return bool(_HEADER.search(stream.read(2**14).replace(b"\r", b"\n")))
    except (EOFError, gzip.BadGzipFile, zlib.error):
        return False  # the reader of qrels explains it


def read_grades(path: Path) -> dict[Pair, int]:
    """The grade of every pair. A query must have all its rows and grades, or no rows at all."""
    rows = dict(read_sheet(path, ("grade", _KEY)))
    if not rows:
        raise InputError(f"{path} holds no pairs.")
    keys = {line: _read_key(row[_KEY], f"{path}, line {line}") for line, row in rows.items()}
    _check_rows(path, keys)
    _check_ids(path, rows, "query_id", {line: key.pair.topic for line, key in keys.items()})
    _check_ids(path, rows, "doc_id", {line: key.pair.document for line, key in keys.items()})
    if blank := [line for line, row in rows.items() if not row["grade"]]:
        raise InputError(
            f"{path} has no grade in {len(blank):,} of its {len(rows):,} rows (line {some(blank)})"
            ". Grade each, with 0 for not relevant. To leave a query out, delete all its rows."
        )
    return {keys[n].pair: _read_grade(row["grade"], f"{path}, line {n}") for n, row in rows.items()}


def _read_key(cell: str, place: str) -> _Key:
    body, _, checksum = cell.rpartition("/")
    if not body or checksum != _checksum(body):
        raise InputError(
            f"{place}: the {_KEY} {shorten(cell)} is not one that `sample` wrote. "
            "Restore it, or delete the row if it was added."
        )
    sample, *counts, topic, document = body.split("/")
    topics, rows, *stratum = map(int, counts)
    return _Key(sample, topics, rows, Pair(unquote(topic), unquote(document), *stratum))


def _read_grade(cell: str, place: str) -> int:
    if not (match := _GRADE.fullmatch(cell.removeprefix("'"))):
        raise InputError(
            f"{place}: {shorten(cell)} is not a grade. Write a whole number, such as 0 or 1."
        )
    return int(match[1])


def _check_rows(path: Path, keys: Mapping[int, _Key]) -> None:
    top, first = next(iter(keys.items()))
    seen: dict[Pair, int] = {}
    for line, key in keys.items():
        if key.sample != first.sample:
            raise InputError(
                f"{path}, lines {top} and {line}: the rows are from different samples, whose "
                "probabilities do not combine. Keep each sample in a file of its own."
            )
        if (earlier := seen.setdefault(key.pair, line)) != line:
            raise InputError(f"{path}, lines {earlier} and {line}: the same pair twice. Keep one.")
    found = Counter(pair.topic for pair in seen)
    for key in keys.values():
        if (count := found[key.pair.topic]) != key.rows:
            raise InputError(
                f"{path} has {count:,} of the {key.rows:,} rows drawn for query "
                f"{shorten(key.pair.topic)}, which would bias its scores. Restore the others, "
                "or delete all its rows to leave the query out."
            )
    if len(found) < first.topics:
        notice(
            f"{path} has rows for {len(found):,} of the {first.topics:,} queries that were "
            "sampled. The others are left out."
        )


def _check_ids(
    path: Path, rows: Mapping[int, Mapping[str, str]], column: str, ids: Mapping[int, str]
) -> None:
    """Sorting only some of the columns gives grades to the keys of other rows."""
    known = set(ids.values())
    for line, name in ids.items():
        shown = from_text(rows[line].get(column, name))
        if shown.casefold() != name.casefold() and shown in known and _SAFE_ID.fullmatch(name):
            raise InputError(
                f"{path}, line {line}: the {column} is {shorten(shown)}, but the {_KEY} is that of "
                f"{shorten(name)}. Were some columns sorted without the others? Undo that."
            )
