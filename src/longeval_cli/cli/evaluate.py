"""The `eval` command."""

import os

import click

# No measure uses linear algebra, and the idle threads that numpy starts for it on import
# would burn a quarter of a small run's processor time.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from longeval_cli.evaluation import Evaluator
from longeval_cli.evaluation.measures.catalogue import GROUPS, MEASURES
from longeval_cli.evaluation.trec.blocks import MAX_LINE_BYTES
from longeval_cli.evaluation.trec.ids import encode


@click.command(
    "eval",
    epilog=f"Measures: {', '.join([*GROUPS, *MEASURES])}.\n\n"
    f"A line of either file may have up to {MAX_LINE_BYTES:,} bytes.",
)
@click.argument("qrels")
@click.argument("run")
@click.option(
    "-q", "--query_eval_wanted", "per_topic", is_flag=True, help="Print each topic's scores too."
)
@click.option(
    "-c",
    "--complete_rel_info_wanted",
    "complete",
    is_flag=True,
    help="Count judged topics that the run lacks as 0, instead of leaving them out.",
)
@click.option(
    "-m",
    "--measure",
    "measures",
    metavar="NAME",
    multiple=True,
    default=["official"],
    help="A measure or a group, such as map, P.5,10 or ndcg@10. Repeatable.",
)
def evaluate(
    qrels: str, run: str, per_topic: bool, complete: bool, measures: tuple[str, ...]
) -> None:
    """Score a run against qrels, with trec_eval's measures and output.

    QRELS has the columns `topic 0 document grade`, and RUN `topic Q0 document rank score tag`.
    Either may be gzipped, or `-` for standard input.
    """
    result = Evaluator(qrels, measures, complete=complete).evaluate(run)
    click.echo(encode("".join(result.lines(per_topic=per_topic))), nl=False)
