"""The `eval` command, which is also the executable `longeval-eval`."""

import getopt
import re
from collections.abc import Callable
from typing import Any

import click

from longeval_cli import __version__
from longeval_cli.cli.options import option
from longeval_cli.cli.output import json_option, reporting, show
from longeval_cli.evaluation import Bootstrap, Evaluator, ZScores
from longeval_cli.evaluation.failures import ParameterError
from longeval_cli.evaluation.inputs import read_topics
from longeval_cli.evaluation.measures.requests import GROUPS, MEASURES, choose, measure_named
from longeval_cli.evaluation.statistics import MAX_SAMPLES, MAX_SEED
from longeval_cli.evaluation.trec.fields import MAX_LINE_BYTES
from longeval_cli.evaluation.trec.table import encode
from longeval_cli.pipeline.commands import own_qrels
from longeval_cli.support.errors import InputError, shorten
from longeval_cli.support.terminal import notice

_VERSION = f"longeval-cli, version {__version__} (follows trec_eval 10.0)"
_SAMPLES, _SEEDS = click.IntRange(0, MAX_SAMPLES), click.IntRange(0, MAX_SEED)
_PREFIXES = {  # those that trec_eval takes, and our further options would make ambiguous
    **dict.fromkeys(("--h", "--he", "--hel"), "--help"),
    **dict.fromkeys(("--q", "--qu", "--que", "--quer"), "--query_eval_wanted"),
    "--c": "--complete_rel_info_wanted",
}


class _BadUsage(click.UsageError):
    exit_code = 1


class _GnuCommand(click.Command):
    """Long options may be cut to a unique prefix, and bad usage ends with status 1."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        valued = {name: not each.is_flag for each in options for name in each.opts}
        full = _PREFIXES | {name: name for name in valued}
        short = "".join(name[1] + ":" * valued[name] for name in valued if name[1] != "-")
        long = [name[2:] + "=" * valued[full[name]] for name in full if name[1] == "-"]
        try:
            given, operands = getopt.gnu_getopt(args, short, long)
            given = [(full[name], value) for name, value in given]
            ctx.meta["measures"] = [value for name, value in given if name in ("-m", "--measure")]
            words = [word for name, value in given for word in (name, value)[: 1 + valued[name]]]
            return super().parse_args(ctx, [*words, "--", *operands])
        except getopt.GetoptError as error:
            raise _BadUsage(f"{error.msg}.", ctx) from error
        except click.UsageError as error:
            raise _BadUsage(error.format_message(), ctx) from error

    def get_help(self, ctx: click.Context) -> str:
        """It ends with the measures that `-m` chooses on the same command line."""
        rows = choose(chosen) if (chosen := ctx.meta.get("measures")) else ()
        explained = dict.fromkeys(_explained(row.measure.name) for row in rows)
        return "\n\n".join([super().get_help(ctx), *explained])


def _measures(_: bool) -> str:
    lines = [f"{'Measure':<22} {'Status':<13} Description", "-" * 70]
    for measure in MEASURES.values():
        label = f"{measure.name:<22} {measure.status}"  # a longer name takes from the status
        lines.append(f"{label:<36} {measure.explanation.split('. ')[0].removesuffix('.')}.")
    hint = "Use --help-measure NAME for a measure's definition and parameters."
    return "\n".join([*lines, "", f"Groups: {', '.join(GROUPS)}.", hint])


def _explained(name: str) -> str:
    if members := GROUPS.get(name.lower()):
        return click.wrap_text(f"{name.lower()} is a group: {', '.join(members)}.")
    measure = measure_named(name)
    status = f" ({measure.status})" if measure.status else ""
    text = click.wrap_text(measure.explanation, initial_indent="  ", subsequent_indent="  ")
    return f"{measure.name}{status}\n{text}\n  Usage: {measure.usage}"


def _early(names: str, help: str, text: Callable[[Any], str]) -> Callable[[Any], Any]:
    """An option that prints the `text` for its value, and ends the command."""

    def callback(ctx: click.Context, _: click.Parameter, value: str | bool | None) -> None:
        if value not in (None, False):
            click.echo(text(value), err=names == "-v")
            ctx.exit()

    return option(names, help, is_eager=True, expose_value=False, callback=callback)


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
    cls=_GnuCommand,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
    epilog="Long options may be cut to a unique prefix. "
    f"A line of any file may have up to {MAX_LINE_BYTES:,} bytes.\n\n"
    "Exit status: 1 for bad usage or an unknown measure, 2 for a bad file or parameter, "
    "4 for a repeated document or no shared topic, 7 if -D leaves no topic, 255 for a bad -Z file.",
)
@click.argument("qrels")
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@option(
    "-m --measure measures NAME ...",
    "A measure or a group, such as map, P.5,10, ndcg@10 or all_trec. "
    "Without it: official, or the group that suits -R.",
)
@option("-q --query_eval_wanted per_topic", "Print each topic's scores too.")
@option("-n --nosummary", "Print no summary.")
@option("-c --complete_rel_info_wanted complete", "Count judged topics that the run lacks as 0.")
@option("-l --level_for_rel level N", "The lowest relevant grade.", default=1)
@option("-M --Max_retrieved_per_topic depth N", "Keep each topic's top N only.", int)
@option("-J --Judged_docs_only judged_only", "Remove unjudged documents, after -M.")
@option("-N --Number_docs_in_coll collection_size N", "How many exist, for utility.", default=0)
@option(
    "-R --Rel_info_format qrels_format FORMAT",
    "qrels; qrels_jg (topic group document grade); prefs (topic group subgroup document level); "
    "or qrels_prefs (topic group document level).",
    default="qrels",
)
@option("-T --Results_format run_format FORMAT", "There is only one.", default="trec_results")
@option("-Z --Zscore z_file FILE", "Print z-scores, from rows of `topic measure mean deviation`.")
@option("-D --Debug_level only_topic N[.TOPIC]", "Score one topic alone.", callback=_only_topic)
@option("-o", "No effect.", hidden=True, expose_value=False)
@option("--Output_old_results_format X", "No effect.", hidden=True, expose_value=False)
@option("--queries FILE", "Lines of `id<tab>text`: your ids for a Quepid or Workbench export.")
@option("--global-gains GAINS", "Gains for all graded measures, such as 1=3.5,2=9.")
@option("-C --ci", "Add bootstrap confidence intervals, as rows of their own.")
@option("--ci-pretty", "Add them in brackets after each mean.")
@option("--ci-alpha ALPHA", "0.05 gives 95% intervals.", default=Bootstrap.alpha)
@option("--ci-samples N", "How often to resample.", _SAMPLES, default=Bootstrap.samples)
@option("--seed N", "Makes intervals repeatable. Without it, a random one.", _SEEDS)
@json_option
@_early("--help-measures", "List the measures and exit.", _measures)
@_early("--help-measure NAME", "Explain one and exit.", _explained)
@_early("-V --version", "Show the version and exit.", lambda _: _VERSION)
@_early("-v", "The same, on standard error.", lambda _: _VERSION)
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
    qrels = own_qrels(qrels)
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
