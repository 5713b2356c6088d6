"""A build: plan it, write the drafts, and assess every snapshot."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from longeval_cli.pipeline.assessment import MEASURES, Assessment, BuiltSnapshot
from longeval_cli.pipeline.collection import KEYS, load_collection
from longeval_cli.pipeline.drafts import Drafting
from longeval_cli.pipeline.output import open_output
from longeval_cli.pipeline.plan import Plan
from longeval_cli.pipeline.record import Record
from longeval_cli.store.database import open_database
from longeval_cli.support.errors import InputError, in_keys
from longeval_cli.support.files import Checksums


@dataclass(frozen=True)
class Built:
    """Where a build wrote, what it says of each snapshot, and the steps that it redid."""

    release: Path
    report: Path
    snapshots: list[BuiltSnapshot]
    redone: list[str]

    def to_table(self) -> pa.Table:
        """A row for each snapshot and system: its estimate of nDCG@10, and its mean scores."""
        figures = [(name, pa.float64()) for name in ("estimate", *MEASURES)]
        rows = [
            {"snapshot": each.snapshot, "system": system, "estimate": estimate}
            | each.scores[system]
            for each in self.snapshots
            for system, estimate in each.estimates.items()
        ]
        names = [("snapshot", pa.string()), ("system", pa.string())]
        return pa.Table.from_pylist(rows, pa.schema([*names, *figures]))


@in_keys(KEYS)
def build(
    collection: Path | str,
    output: Path | str,
    *,
    database_url: str | None = None,
    spark_master: str | None = None,
    refresh: Iterable[str] = (),
) -> Built:
    """Write `release/<snapshot>/`, `retrieval/<snapshot>/runs/` and `report.html` in `output`.

    Without `database_url` the build keeps a database of its own in `output/private`, which holds
    exactly the logs that the collection names. From any other database nothing is removed.
    With `spark_master`, the logs are aggregated there, and not imported. The drafts named in
    `refresh` take the source's documents as they are now.
    """
    settings, root = load_collection(Path(collection)), Path(output)
    refresh = {refresh} if isinstance(refresh, str) else set(refresh)
    known = Checksums(root / "private" / "checksums.json")
    with known.in_use():
        plan = Plan(settings, root, refresh, own_database=not database_url, spark=spark_master)
        with open_output(root, settings.path, settings.published) as out:
            if Record(settings.path).content != plan.record.content:
                raise InputError(f"{plan.record.path} has just changed. Run this again.")
            for path in plan.touches(out):
                out.require_unchanged(path)
            with open_database(database_url or f"sqlite:///{out.database}") as db:
                steps = out.steps(db, own_database=not database_url)
                Drafting(db, plan, out, steps).write()
                assessment = Assessment(plan, out, steps)
                snapshots = assessment.assess()
                assessment.write_report()
            known.save()
    return Built(out.release, out.report, snapshots, steps.done)
