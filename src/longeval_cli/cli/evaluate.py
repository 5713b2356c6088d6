"""The `eval` command, which is also the executable `longeval-eval`."""

import os
import re
from collections.abc import Callable
from typing import Any

import click

from longeval_cli import __version__
from longeval_cli.cli.measure_help import ExplainingCommand, explain_measure, list_measures
from longeval_cli.cli.output import json_option, reporting, show
from longeval_cli.evaluation import Bootstrap, Evaluator, ZScores
from longeval_cli.evaluation.errors import ParameterError
from longeval_cli.evaluation.inputs import read_topics
from longeval_cli.evaluation.intervals import MAX_SAMPLES, MAX_SEED
from longeval_cli.evaluation.trec.blocks import MAX_LINE_BYTES
from longeval_cli.evaluation.trec.ids import encode
from longeval_cli.support.errors import InputError, shorten
from longeval_cli.support.progress import notice

_VERSION = f"longeval-cli, version {__version__} (follows trec_eval 10.0)"
_TREC_EVAL_NAMES = (
    *("--help", "--version", "--query_eval_wanted", "--nosummary", "--measure", "--Zscore"),
    *("--complete_rel_info_wanted", "--level_for_rel", "--Judged_docs_only", "--Debug_level"),
    *("--Max_retrieved_per_topic", "--Number_docs_in_coll", "--Rel_info_format"),
    *("--Results_format", "--Output_old_results_format"),
)


def _option(names: str, help: str, **settings: Any) -> Callable[[Any], Any]:
    """An option that is a flag unless it has a `metavar`."""
    if "metavar" not in settings:
        settings["is_flag"] = True
    return click.option(*names.split(), help=help, **settings)


def _early(names: str, help: str, **settings: Any) -> Callable[[Any], Any]:
    """An option that prints something and ends the command."""
    return _option(names, help, is_eager=True, expose_value=False, **settings)


def _version(ctx: click.Context, option: click.Parameter, wanted: bool) -> None:
    if wanted:
        click.echo(_VERSION, err=option.opts == ["-v"])
        ctx.exit()


def _only_topic(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"([0-9]+)(?:\.(.+))?", text)):
        raise click.BadParameter(f"{shorten(text)} is not a level and a topic, such as 0.301.")
    if match[1].strip("0"):
        notice("-D prints no traces at any level. It only chooses a topic.")
    return match[2]


@click.command(
    "eval",
    cls=ExplainingCommand,
    established=_TREC_EVAL_NAMES,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
    epilog="Long options may be cut to a unique prefix. "
    f"A line of any file may have up to {MAX_LINE_BYTES:,} bytes.\n\n"
    "Exit status: 1 for bad usage or an unknown measure, 2 for a bad file or parameter, "
    "4 for a repeated document or no shared topic, 7 if -D leaves no topic, 255 for a bad -Z file.",
)
@click.argument("qrels")
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@_option(
    "-m --measure measures",
    "A measure or a group, such as map, P.5,10, ndcg@10 or all_trec. Repeatable. "
    "Without it: official, or the group that suits -R.",
    metavar="NAME",
    multiple=True,
)
@_option("-q --query_eval_wanted per_topic", "Print each topic's scores too.")
@_option("-n --nosummary", "Print no summary.")
@_option(
    "-c --complete_rel_info_wanted complete",
    "Count judged topics that the run lacks as 0, instead of leaving them out.",
)
@_option("-l --level_for_rel level", "The lowest relevant grade.", metavar="N", default=1)
@_option(
    "-M --Max_retrieved_per_topic depth", "Keep each topic's top N only.", metavar="N", type=int
)
@_option("-J --Judged_docs_only judged_only", "Remove unjudged documents, after -M.")
@_option(
    "-N --Number_docs_in_coll collection_size",
    "The size of the collection, for utility.",
    metavar="N",
    default=0,
)
@_option(
    "-R --Rel_info_format qrels_format",
    "qrels; qrels_jg (topic group document grade); prefs (topic group subgroup document level); "
    "or qrels_prefs (topic group document level).",
    metavar="FORMAT",
    default="qrels",
)
@_option(
    "-T --Results_format run_format",
    "The only format of runs.",
    metavar="FORMAT",
    default="trec_results",
)
@_option(
    "-Z --Zscore z_file",
    "Print z-scores, from rows of `topic measure mean deviation`.",
    metavar="FILE",
)
@_option(
    "-D --Debug_level only_topic",
    "Score this topic alone, as in -D 0.301. The level N has no effect.",
    metavar="N[.TOPIC]",
    callback=_only_topic,
)
@_option("-o", "No effect.", hidden=True, expose_value=False)
@_option("--Output_old_results_format", "No effect.", metavar="X", hidden=True, expose_value=False)
@_option(
    "--queries",
    "Lines of `id<tab>text`, to match a Quepid or Workbench export with runs on your own ids.",
    metavar="FILE",
)
@_option("--global-gains", "Gains for all graded measures, such as 1=3.5,2=9.", metavar="GAINS")
@_option("-C --ci", "Add bootstrap confidence intervals, as rows of their own.")
@_option("--ci-pretty", "Add them in brackets after each mean.")
@_option("--ci-alpha", "0.05 gives 95% intervals.", metavar="ALPHA", default=Bootstrap.alpha)
@_option(
    "--ci-samples",
    "How often to resample the topics.",
    metavar="N",
    type=click.IntRange(0, MAX_SAMPLES),
    default=Bootstrap.samples,
)
@_option(
    "--seed",
    "Makes intervals repeatable. Without it, a random one.",
    metavar="N",
    type=click.IntRange(0, MAX_SEED),
)
@json_option
@_early("--help-measures", "List the measures and exit.", callback=list_measures)
@_early("--help-measure", "Explain one and exit.", metavar="NAME", callback=explain_measure)
@_early("-V --version", "Show the version and exit.", callback=_version)
@_early("-v", "The same, on standard error.", callback=_version)
def evaluate(
    *,
    qrels: str,
    runs: tuple[str, ...],
    measures: tuple[str, ...],
    per_topic: bool,
    nosummary: bool,
    run_format: str,
    z_file: str | None,
    queries: str | None,
    ci: bool,
    ci_pretty: bool,
    ci_alpha: float,
    ci_samples: int,
    seed: int | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Score runs against qrels, with trec_eval's options, measures and output.

    QRELS has the columns `topic 0 document grade`, and a RUN `topic Q0 document rank score tag`.
    QRELS may also be BEIR's qrels, a judgment export of Quepid or the Search Relevance Workbench,
    or the folder of a snapshot or of a BEIR or LongEval collection. Any file may be gzipped, and
    one may be `-` for standard input. Runs are printed in the order given; the first that cannot
    be scored ends the command.
    """
    if [qrels, *runs, z_file, queries].count("-") > 1:
        raise InputError("Standard input can be read once, so only one file may be '-'.")
    if run_format != "trec_results":
        raise ParameterError(f"There is no run format {shorten(run_format)}, only trec_results.")
    bootstrap = Bootstrap(ci_alpha, ci_samples, seed) if ci or ci_pretty else None
    texts = read_topics(queries) if queries is not None else None
    if os.path.isdir(qrels):
        from longeval_cli.snapshot.reader import qrels_in

        qrels = qrels_in(qrels)
    evaluator = Evaluator(qrels, measures or None, queries=texts, **settings)
    z_scores = ZScores(z_file) if z_file is not None else None
    parts = {"per_topic": per_topic, "summary": not nosummary}
    reports = []
    for run in runs:
        result = evaluator.evaluate(run)
        if z_scores:
            result = z_scores.standardise(result)
        intervals = bootstrap.intervals(result) if bootstrap and not nosummary else None
        if as_json:
            reports.append({"run": run, **result.as_dict(intervals, **parts)})
        else:
            lines = result.lines(intervals, brackets=ci_pretty, **parts)
            click.echo(encode("".join(lines)), nl=False)
    if as_json:
        show({"qrels": qrels, "bootstrap": bootstrap, "runs": reports}, as_json)


def main() -> None:
    """The executable `longeval-eval`."""
    with reporting():
        evaluate()
