"""The `eval` command, which is also the executable `longeval-eval`."""

import getopt
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import click

from longeval_cli import __version__
from longeval_cli.cli.output import json_option, reporting, show
from longeval_cli.evaluation import Bootstrap, Evaluator, ZScores
from longeval_cli.evaluation.errors import ParameterError
from longeval_cli.evaluation.inputs import read_topics
from longeval_cli.evaluation.measures.catalogue import GROUPS, MEASURES
from longeval_cli.evaluation.measures.measure import Measure
from longeval_cli.evaluation.measures.requests import choose, measure_named
from longeval_cli.evaluation.statistics import MAX_SAMPLES, MAX_SEED
from longeval_cli.evaluation.trec.fields import MAX_LINE_BYTES
from longeval_cli.evaluation.trec.table import encode
from longeval_cli.pipeline.commands import own_qrels
from longeval_cli.support.errors import InputError, shorten
from longeval_cli.support.terminal import notice

GIVEN = "longeval_cli.options"  # the key in `Context.meta` of each (option, value) as given


class _BadUsage(click.UsageError):
    exit_code = 1


class GnuCommand(click.Command):
    """Long options may be cut to a unique prefix, and bad usage ends with status 1.

    A prefix that is unique among the `established` names keeps that meaning, whatever other
    options start with it, so that adding an option breaks nobody's script.
    """

    def __init__(self, *args: Any, established: Collection[str] = (), **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._established = established

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, self._spelled_out(ctx, args))
        except getopt.GetoptError as error:
            raise _BadUsage(f"{error.msg}.", ctx) from error
        except click.UsageError as error:
            raise _BadUsage(error.format_message(), ctx) from error

    def _spelled_out(self, ctx: click.Context, args: Sequence[str]) -> list[str]:
        takes_value = {
            name: not option.is_flag
            for option in self.get_params(ctx)
            if isinstance(option, click.Option)
            for name in option.opts
        }
        long = [name for name in takes_value if name.startswith("--")]
        full = _unique_prefixes(self._established) | {name: name for name in takes_value}
        given, operands = getopt.gnu_getopt(
            list(args),
            "".join(name[1] + ":" * takes_value[name] for name in takes_value if name not in long),
            [name[2:] + "=" * takes_value[full[name]] for name in full if full[name] in long],
        )
        ctx.meta[GIVEN] = [(full[name], value) for name, value in given]
        words = [
            word
            for name, value in ctx.meta[GIVEN]
            for word in ((name, value) if takes_value[name] else (name,))
        ]
        return [*words, "--", *operands]


def _unique_prefixes(names: Collection[str]) -> dict[str, str]:
    return {
        name[:end]: name
        for name in names
        for end in range(len("--x"), len(name))
        if sum(other.startswith(name[:end]) for other in names) == 1
    }


class ExplainingCommand(GnuCommand):
    """Its help ends with the measures that `-m` chooses on the same command line."""

    def get_help(self, ctx: click.Context) -> str:
        chosen = [value for name, value in ctx.meta.get(GIVEN, ()) if name in ("-m", "--measure")]
        measures = {row.measure.name: row.measure for row in choose(chosen)} if chosen else {}
        return "\n\n".join([super().get_help(ctx), *map(_explained, measures.values())])


def list_measures(ctx: click.Context, _: click.Parameter, wanted: bool) -> None:
    if not wanted:
        return
    click.echo(f"{'Measure':<22} {'Status':<13} Description\n{'-' * 70}")
    for measure in MEASURES.values():
        first_sentence = " ".join(measure.explanation.split()).split(". ")[0].removesuffix(".")
        label = f"{measure.name:<22} {measure.status}"  # a longer name takes from the status
        click.echo(f"{label:<36} {first_sentence}.")
    click.echo(f"\nGroups: {', '.join(GROUPS)}.")
    click.echo("Use --help-measure NAME for a measure's definition and parameters.")
    ctx.exit()


def explain_measure(ctx: click.Context, _: click.Parameter, name: str | None) -> None:
    if name is None:
        return
    if members := GROUPS.get(name.lower()):
        click.echo(click.wrap_text(f"{name.lower()} is a group: {', '.join(members)}."))
    else:
        click.echo(_explained(measure_named(name)))
    ctx.exit()


def _explained(measure: Measure) -> str:
    status = f" ({measure.status})" if measure.status else ""
    text = click.wrap_text(measure.explanation, initial_indent="  ", subsequent_indent="  ")
    return f"{measure.name}{status}\n{text}\n  Usage: {measure.usage}"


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
