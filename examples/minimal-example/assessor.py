"""Play the assessor: fill in the grades of `.tsv` or `.xlsx` sheets from `true-grades.tsv`.

python assessor.py SNAPSHOT_NAME SHEET...
"""

import csv
import sys
from pathlib import Path

import openpyxl

from longeval_cli import query_id


def read(path):
    with open(path, encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream, delimiter="\t"))


snapshot, *sheets = sys.argv[1:]
truth = {
    (query_id(row["query"]), row["doc_id"]): row["grade"]
    for row in read(Path(__file__).with_name("true-grades.tsv"))
    if row["snapshot"] == snapshot
}
if not truth:
    sys.exit(f"true-grades.tsv has no snapshot {snapshot!r}.")
for sheet in sheets:
    if sheet.endswith(".xlsx"):
        book = openpyxl.load_workbook(sheet)
        header, *rows = book.active.iter_rows()
        for cells in rows:
            row = {title.value: cell for title, cell in zip(header, cells, strict=True)}
            row["grade"].value = int(truth.get((row["query_id"].value, row["doc_id"].value), 0))
        book.save(sheet)
        continue
    rows = [row | {"grade": truth.get((row["query_id"], row["doc_id"]), 0)} for row in read(sheet)]
    with open(sheet, "w", encoding="utf-8", newline="") as stream:
        writer = csv.DictWriter(stream, list(rows[0]), delimiter="\t")
        writer.writeheader()
        writer.writerows(rows)
