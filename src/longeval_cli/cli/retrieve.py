"""The `retrieve` command."""

from pathlib import Path

import click
from click.core import ParameterSource

from longeval_cli.cli.output import counted, json_option, show
from longeval_cli.support.terminal import table


def _parameters(
    context: click.Context, option: click.Parameter, settings: tuple[str, ...]
) -> dict[str, dict[str, float]]:
    parameters: dict[str, dict[str, float]] = {}
    for setting in settings:
        try:
            key, value = setting.split("=")
            model, name = key.strip().split(".")
            parameters.setdefault(model, {})[name] = float(value)
        except ValueError:
            raise click.BadParameter(f"{setting!r} should look like BM25.k1=0.9.") from None
    return parameters


@click.command()
@click.argument("snapshot_dir", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("output_dir", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--engine",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Ask the running search engine that this YAML file describes, in place of the baselines.",
)
@click.option(
    "--model",
    "models",
    metavar="NAME",
    multiple=True,
    help="BM25, DirichletLM, DPH, Hiemstra_LM, PL2, BM25_RM3, Dense or Hybrid. Repeatable; "
    "without it, the first five.",
)
@click.option(
    "--param",
    "parameters",
    metavar="MODEL.NAME=VALUE",
    multiple=True,
    callback=_parameters,
    help="A model's parameter, such as BM25.k1=0.9. Repeatable.",
)
@click.option("--depth", type=click.IntRange(min=1), default=1000, help="Documents per query.")
@click.option(
    "--fields",
    metavar="A,B|C",
    default="title,abstract|fullText|text|contents|body",
    help="The fields to index. Of B|C, a document gives the first that has text.",
)
@click.option("--language", metavar="NAME", default="english", help="The language of the texts.")
@click.option(
    "--stemmer",
    metavar="NAME",
    help="A Snowball stemmer, such as porter, or none, in place of the language's.",
)
@click.option(
    "--stopwords",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Stop words, one a line, in place of the language's.",
)
@click.option(
    "--dense-model",
    metavar="NAME",
    help="A Sentence Transformers model's name or folder. Without --model, adds Dense and Hybrid.",
)
@click.option(
    "--embeddings",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep embeddings here, not in OUTPUT_DIR, to share them between snapshots.",
)
@click.option("--skip-own-id", is_flag=True, help="Give no query the document of the same id.")
@click.option("--metadata", is_flag=True, help="Start each run with an ir_metadata header.")
@click.option(
    "--backend",
    type=click.Choice(["builtin", "tira"], case_sensitive=False),
    default="builtin",
    help="tira runs PyTerrier's models, in privileged Docker containers.",
)
@click.option("--recompute", is_flag=True, help="Rebuild the index and runs even if current.")
@json_option
def retrieve(
    snapshot_dir: Path,
    output_dir: Path,
    engine: Path | None,
    models: tuple[str, ...],
    parameters: dict[str, dict[str, float]],
    depth: int,
    fields: str,
    language: str,
    stemmer: str | None,
    stopwords: Path | None,
    dense_model: str | None,
    embeddings: Path | None,
    skip_own_id: bool,
    metadata: bool,
    backend: str,
    recompute: bool,
    as_json: bool,
) -> None:
    """Run baseline retrieval models, or your own engine, on a snapshot.

    Writes one TREC run per model to OUTPUT_DIR/runs/MODEL/run.txt. The index and the runs are
    reused while the snapshot and the settings stay the same. An engine is asked anew each time,
    unless its last run is unfinished.
    """
    if engine:
        _ask_engine(snapshot_dir, output_dir, engine, depth, metadata, recompute, as_json)
        return
    from longeval_cli.indexing.analysis import Analysis, read_stopwords
    from longeval_cli.retrieval import baselines

    analysis = Analysis(
        language=language.lower(),
        stemmer=stemmer and stemmer.lower(),
        stopwords=read_stopwords(stopwords) if stopwords else None,
        fields=tuple(name.strip() for name in fields.split(",") if name.strip()),
    )
    result = baselines.retrieve(
        snapshot_dir,
        output_dir,
        models=models or None,
        parameters=parameters,
        dense_model=dense_model,
        embeddings=embeddings,
        skip_own_id=skip_own_id,
        analysis=analysis,
        depth=depth,
        backend=backend,
        metadata=metadata,
        recompute=recompute,
    )
    rows = [
        (name, "reused" if name in result.reused else "written", path)
        for name, path in result.runs.items()
    ]
    show(
        result,
        as_json,
        f"Documents: {result.documents:,} (index {'reused' if result.index_reused else 'built'})",
        f"Fields indexed, and documents with each: {counted(result.fields) or 'none'}",
        f"New embeddings: {result.embedded:,}" * bool({"Dense", "Hybrid"} & result.runs.keys()),
        f"Queries: {result.queries:,} ({len(result.queries_without_results):,} without results)",
        table(("model", "state", "run"), rows, left=3),
    )


def _ask_engine(
    snapshot: Path,
    output: Path,
    engine: Path,
    depth: int,
    metadata: bool,
    anew: bool,
    as_json: bool,
) -> None:
    from longeval_cli.retrieval.live import retrieve_engine

    context = click.get_current_context()
    given = {
        option.opts[0]
        for option in context.command.params
        if isinstance(option, click.Option)
        and context.get_parameter_source(option.name or "") == ParameterSource.COMMANDLINE
    }
    if others := given - {"--engine", "--depth", "--metadata", "--recompute", "--json"}:
        raise click.UsageError(f"{min(others)} is for the baselines. Run them without --engine.")
    chosen = depth if "--depth" in given else None
    result = retrieve_engine(
        snapshot, output, engine, depth=chosen, metadata=metadata, resume=not anew
    )
    empty = result.queries_without_results
    rows = [(name, path, len(empty[name])) for name, path in result.runs.items()]
    show(
        result,
        as_json,
        f"Queries: {result.queries:,}",
        table(("variant", "run", "without results"), rows, left=2),
    )
