"""The import commands."""

from pathlib import Path
from typing import Any

import click

from longeval_cli.cli.options import NEW_FILE, PATH, POSITIVE, with_database
from longeval_cli.cli.output import counted, json_option, show
from longeval_cli.logs.importer import ImportSummary, UnreadableFilesError, import_logs
from longeval_cli.logs.parsing import KINDS
from longeval_cli.logs.records import Kind
from longeval_cli.logs.registry import PARSERS, load_parser
from longeval_cli.store.database import Database
from longeval_cli.support.files import checked_encoding

parser_option = click.option(
    "--parser",
    required=True,
    help=f"One of {', '.join(PARSERS)}; a mapping (.yaml) or SQL (.sql) file; or a Python file.",
)


def _import_command(name: str, kinds: tuple[Kind, ...], summary: str) -> click.Command:
    @click.command(
        name,
        help=f"{summary}\n\nPATHS are files or folders: plain, .gz, .zst or .tar.gz. "
        "Importing anything again changes nothing.",
    )
    @click.argument("paths", nargs=-1, required=True, type=PATH)
    @parser_option
    @click.option("--encoding", help="Of the files, such as cp1252.  [default: utf-8]")
    @click.option("--batch-size", type=POSITIVE, default=5000, help="Records per write.")
    @click.option("--strict", is_flag=True, help="Import nothing if a record is bad or conflicts.")
    @click.option("--max-errors", type=click.IntRange(0), help="Import nothing if more are bad.")
    @click.option("--limit", type=POSITIVE, help="Stop after this many accepted records.")
    @click.option("--rejects", type=NEW_FILE, help="Write each bad record's place and reason here.")
    @json_option
    @with_database
    def command(
        db: Database, paths: tuple[Path, ...], parser: str, as_json: bool, **options: Any
    ) -> None:
        reader = load_parser(parser)
        reader.encoding = checked_encoding(options.pop("encoding") or reader.encoding)
        try:
            result = import_logs(db, paths, reader, kinds=kinds, **options)
        except UnreadableFilesError as error:
            _report(error.summary, kinds, as_json)
            raise
        _report(result, kinds, as_json)

    return command


def _report(result: ImportSummary, kinds: tuple[Kind, ...], as_json: bool) -> None:
    lines = [
        f"Read {result.records:,} records from {result.files:,} file{'s' * (result.files != 1)}."
    ]
    for kind in kinds:
        merged = getattr(result, kind)
        conflicts = f", {merged.conflicts:,} conflicts (the earliest is kept)" * bool(
            merged.conflicts
        )
        lines.append(f"{kind}: {merged.new:,} new, {merged.known:,} already known{conflicts}")
        if merged.forgotten:
            lines[-1] += f", {merged.forgotten:,} of forgotten users left out"
    for name, counts in (("skipped", result.skipped), ("rejected", result.rejected)):
        lines.append(f"{name}: {sum(counts.values()):,} ({counted(counts)})" if counts else "")
    show(result, as_json, *lines)


import_both = _import_command("import", KINDS, "Import a log's searches and clicks, in one read.")
import_queries = _import_command("import-queries", ("searches",), "Import a log's searches.")
import_clicks = _import_command(
    "import-clicks", ("interactions",), "Import a log's clicks, before or after their searches."
)
