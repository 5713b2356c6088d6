"""The `retrieve` command."""

from pathlib import Path
from typing import Any

import click

import longeval_cli as library
from longeval_cli.cli.options import FILE, FOLDER, NEW_FOLDER, POSITIVE, is_given, names_in, option
from longeval_cli.cli.output import counted, json_option, show
from longeval_cli.support.terminal import table


def _parameters(_: object, __: object, settings: tuple[str, ...]) -> dict[str, dict[str, float]]:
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
@click.argument("snapshot_dir", type=FOLDER)
@click.argument("output_dir", type=NEW_FOLDER)
@option("--engine", "A YAML file of a running engine, to ask in place of the baselines.", FILE)
@option(
    "--model models NAME ...",
    "BM25, DirichletLM, DPH, Hiemstra_LM, PL2, BM25_RM3, Dense or Hybrid.  "
    "[default: the first five]",
)
@option("--param parameters MODEL.NAME=VALUE ...", "Such as BM25.k1=0.9.", callback=_parameters)
@option("--depth", "Documents per query.", POSITIVE, default=1000)
@option(
    "--fields A,B|C",
    "The fields to index. Of B|C, a document gives the first that has text.",
    default="title,abstract|fullText|text|contents|body",
)
@option("--language NAME", "Of the texts.  [default: the snapshot's, or english]")
@option("--stemmer NAME", "In place of the language's: a Snowball stemmer, e.g. porter, or none.")
@option("--stopwords", "Stop words, one a line, in place of the language's.", FILE)
@option("--dense-model NAME", "Of Sentence Transformers. Without --model, adds Dense and Hybrid.")
@option("--embeddings", "Keep them here, not in OUTPUT_DIR, for other snapshots too.", NEW_FOLDER)
@option("--skip-own-id", "Give no query the document of the same id.")
@option("--metadata", "Start each run with an ir_metadata header.")
@option(
    "--backend",
    "tira runs PyTerrier's models, in privileged Docker containers.",
    click.Choice(["builtin", "tira"], case_sensitive=False),
    default="builtin",
)
@option("--recompute", "Rebuild the index and runs even if current.")
@json_option
def retrieve(
    snapshot_dir: Path, output_dir: Path, engine: Path | None, as_json: bool, **options: Any
) -> None:
    """Run baseline retrieval models, or your own engine, on a snapshot.

    Writes one TREC run per model to OUTPUT_DIR/runs/MODEL/run.txt. The index and the runs are
    reused while the snapshot and the settings stay the same. An engine is asked anew each time,
    unless its last run is unfinished.
    """
    from longeval_cli.indexing.analysis import read_stopwords

    if engine:
        _ask_engine(snapshot_dir, output_dir, engine, options, as_json)
        return
    stemmer, stopwords = options.pop("stemmer"), options.pop("stopwords")
    options["models"] = options["models"] or None
    analysis = library.Analysis(
        language=(options.pop("language") or "").lower(),
        stemmer=stemmer and stemmer.lower(),
        stopwords=read_stopwords(stopwords) if stopwords else None,
        fields=names_in(options.pop("fields")),
    )
    result = library.retrieve(snapshot_dir, output_dir, analysis=analysis, **options)
    rows = [(n, "reused" if n in result.reused else "written", p) for n, p in result.runs.items()]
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
    snapshot: Path, output: Path, engine: Path, options: dict[str, Any], as_json: bool
) -> None:
    unused = options.keys() - {"depth", "metadata", "recompute"}
    known = click.get_current_context().command.params
    if others := [each.opts[0] for each in known if each.name in unused and is_given(each.name)]:
        raise click.UsageError(f"{min(others)} is for the baselines. Run them without --engine.")
    result = library.retrieve_engine(
        snapshot,
        output,
        engine,
        depth=options["depth"] if is_given("depth") else None,
        metadata=options["metadata"],
        resume=not options["recompute"],
    )
    empty = result.queries_without_results
    rows = [(name, path, len(empty[name])) for name, path in result.runs.items()]
    listed = table(("variant", "run", "without results"), rows, left=2)
    show(result, as_json, f"Queries: {result.queries:,}", listed)
