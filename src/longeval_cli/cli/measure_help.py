"""What `eval` says about its measures, all taken from their declarations."""

import click

from longeval_cli.cli.gnu import GIVEN, GnuCommand
from longeval_cli.evaluation.measures.catalogue import GROUPS, MEASURES
from longeval_cli.evaluation.measures.choosing import choose, measure_named
from longeval_cli.evaluation.measures.measure import Measure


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
