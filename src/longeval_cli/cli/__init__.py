"""The command line. Each command parses options, calls the library, and prints the result."""

import gc
import os
from importlib import import_module
from typing import Any

import click

from longeval_cli import __version__
from longeval_cli.cli.output import reporting

# Set before numpy loads: idle BLAS threads spin, and cost more than our small products gain.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# Each command's place and summary. A module is loaded only when one of its commands is called.
_SECTIONS = {
    "A whole collection": {
        "init": ("pipeline:init", "Look at a log, and write the files that `build` runs."),
        "build": ("pipeline:build", "Run every stage, score the baselines, and report."),
        "publish": ("pipeline:publish", "Seal drafts, and write the archives to upload."),
        "revise": ("pipeline:revise", "Open a published snapshot's next version."),
        "forget-user": ("logs:forget_user", "Delete a user, and keep them out from now on."),
    },
    "Which system is better": {
        "retrieve": ("retrieve:retrieve", "Run baselines, or your engine, on a snapshot."),
        "eval": ("evaluate:evaluate", "Score runs against qrels, as trec_eval does."),
        "validate": ("validate:validate", "Find what is wrong with a run or qrels."),
        "compare": ("compare:compare", "Say which system is better, and if that lasts."),
        "sample": ("sample:sample", "Draw query-document pairs to judge."),
        "sample-qrels": ("sample:sample_qrels", "Turn filled sheets into qrels."),
        "judge": ("sample:judge", "Have a model grade a sheet's pairs."),
        "agreement": ("analysis:agreement", "Show how far two sets of labels agree."),
        "leaderboard": ("analysis:leaderboard", "Validate and rank a campaign's submissions."),
    },
    "Snapshots and releases": {
        "verify": ("validate:verify", "Check checksums, counts, ids and time spans."),
        "diff": ("analysis:diff", "Show what changed between two snapshots."),
        "report": ("analysis:report", "Write one HTML page about a release."),
        "convert": ("convert:convert", "Convert to or from another tool's format."),
    },
    "One stage at a time": {
        "init-db": ("logs:init_db", "Make a database, or upgrade its schema."),
        "import": ("logs:import_both", "Import a log's searches and clicks."),
        "import-queries": ("logs:import_queries", "Import only its searches."),
        "import-clicks": ("logs:import_clicks", "Import only its clicks."),
        "database-status": ("logs:database_status", "Show what the database holds."),
        "sql": ("selection:sql", "Look into the database with a SELECT."),
        "classify": ("selection:classify", "Give the verdicts that a filter's rules test."),
        "aggregate": ("selection:aggregate", "Import, classify and filter on Spark."),
        "train": ("train:train", "Fit a click model, and score the shown pairs."),
        "collect-document-candidates": (
            "documents:collect_document_candidates",
            "Store the pools of unjudged documents.",
        ),
        "select-documents": ("documents:select_documents", "Choose a snapshot's documents."),
        "fetch-documents": ("documents:fetch_documents", "Fetch the selected documents."),
        "export": ("export:export", "Write a snapshot, or one part of it."),
    },
}
_PLACES = {name: place for rows in _SECTIONS.values() for name, (place, _) in rows.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_PLACES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _PLACES:
            return None
        module, name = _PLACES[cmd_name].split(":")
        command: click.Command = getattr(import_module(f"{__name__}.{module}"), name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, rows in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name, summary) for name, (_, summary) in rows.items()])

    def invoke(self, ctx: click.Context) -> Any:
        gc.set_threshold(100_000)  # batches are many small tuples, and hold no cycles
        with reporting():
            return super().invoke(ctx)


@click.group(
    "longeval-cli",
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(__version__, "-V", "--version", prog_name="longeval-cli")
def main() -> None:
    """Turn search logs into test collections that change over time.

    Start with `init`, then `build`. `longeval-cli COMMAND --help` explains a command.
    """
