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

# In the order of the pipeline. A command's module is loaded only when the command is called.
_COMMANDS = {
    "init": "pipeline:init",
    "build": "pipeline:build",
    "publish": "pipeline:publish",
    "revise": "pipeline:revise",
    "init-db": "logs:init_db",
    "database-status": "logs:database_status",
    "import": "logs:import_both",
    "import-queries": "logs:import_queries",
    "import-clicks": "logs:import_clicks",
    "forget-user": "logs:forget_user",
    "sql": "selection:sql",
    "classify": "selection:classify",
    "aggregate": "selection:aggregate",
    "train": "train:train",
    "collect-document-candidates": "documents:collect_document_candidates",
    "select-documents": "documents:select_documents",
    "fetch-documents": "documents:fetch_documents",
    "export": "export:export",
    "convert": "snapshot:convert",
    "verify": "snapshot:verify",
    "retrieve": "retrieve:retrieve",
    "eval": "evaluate:evaluate",
    "validate": "validate:validate",
    "sample": "judging:sample",
    "sample-qrels": "judging:sample_qrels",
    "judge": "judging:judge",
    "compare": "compare:compare",
    "leaderboard": "analysis:leaderboard",
    "agreement": "analysis:agreement",
    "diff": "analysis:diff",
    "report": "analysis:report",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, name = _COMMANDS[cmd_name].split(":")
        command: click.Command = getattr(import_module(f"{__name__}.{module}"), name)
        # Without a short help of its own, click cuts the sentence off instead of wrapping it.
        command.short_help = command.get_short_help_str(limit=200)
        return command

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

    `init` writes the files for a log, `build` runs every stage, and `publish` seals what it wrote.
    The commands below `revise` run one stage each, or examine the results.
    """
