"""Keeping labels from a release: in a folder outside it, or by holding their queries out."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from longeval_cli.config.settings import Settings
from longeval_cli.snapshot.manifest import LABELS, QRELS, REVEALING, checksums, is_litter
from longeval_cli.snapshot.reader import read_queries
from longeval_cli.snapshot.relevance import Grades, documents_of
from longeval_cli.support.errors import InputError, some
from longeval_cli.support.files import Json, fingerprint, write_json
from longeval_cli.support.terminal import notice

# What stays public is listed, so that a new key is withheld until someone decides otherwise.
_PUBLIC = {
    "relevance": "model score_column discretizer keep_all_queries min_clicks judgment_scale "
    "model_grades",
    "counts": "queries_passing_filter queries queries_below_floor queries_without_positive_label "
    "queries_at_lower_floor queries_removed queries_held_out documents",
    "statistics": "days ranks",
}
_PUBLIC_OF_MODEL = "name engine examination"


class HoldOut(Settings, frozen=True):
    """A share of all queries, which the snapshots before `until` leave out."""

    share: Annotated[float, Meta(gt=0, lt=1)]
    until: str
    seed: int = 0

    def among(self, queries: Iterable[str]) -> list[str]:
        """By the id alone, so that all snapshots agree, and a larger share only adds queries."""
        return [q for q in queries if int(fingerprint(self.seed, q), 16) < self.share * 2**256]


def withheld_folder(root: Path, withhold_qrels: Path, snapshot: str) -> Path:
    """Where a snapshot's labels go: apart from the release, and over nothing but older labels."""
    folder = withhold_qrels / snapshot
    if within(withhold_qrels, root) or within(folder, root) or within(root, folder):
        raise InputError(
            f"{folder} is not apart from the release {root}, so the qrels would be published "
            "with it. Withhold them in a folder outside the release."
        )
    names = {path.name for path in folder.glob("*") if not is_litter(path.name)}
    if others := sorted(names - REVEALING if LABELS in names else names):
        raise InputError(
            f"{folder} holds files that are not withheld labels: {some(others)}. "
            "Withhold the qrels in a folder of their own."
        )
    return folder


def withhold(manifest: Json, folder: Path) -> Json:
    """Write the sections that tell of the labels to `folder`, and return the public manifest."""
    write_json(folder / LABELS, {section: manifest[section] for section in _PUBLIC})
    public = {section: _only(manifest[section], keys) for section, keys in _PUBLIC.items()}
    if model := public["relevance"]["model"]:
        public["relevance"]["model"] = _only(model, _PUBLIC_OF_MODEL)
    return manifest | public | {"withheld": {"files": checksums(folder)}}


def notice_hints(qrels: Grades, documents: int | None, siblings: Iterable[Path]) -> None:
    """Tell the publisher of hints at the labels that no withholding can remove."""
    judged = len(documents_of(qrels))
    if documents and judged >= documents / 2:
        notice(
            f"{judged / documents:.0%} of the released documents are judged, so being in the "
            "collection hints at a withheld label. Select more unjudged documents to hide that."
        )
    notice_shared(qrels, siblings, "another snapshot")


def notice_shared(queries: Collection[str], siblings: Iterable[Path], where: str) -> None:
    public = {key for each in siblings if (each / QRELS).exists() for key in read_queries(each)}
    if shared := public.intersection(queries):
        notice(
            f"{len(shared):,} of the {len(queries):,} queries with withheld qrels have "
            f"public qrels in {where}, which hint at theirs."
        )


def _only(section: Json, keys: str) -> Json:
    return {key: value for key, value in section.items() if key in keys.split()}


def within(path: Path, folder: Path) -> bool:
    """Through links, and on file systems that ignore letter case."""
    path, folder = path.resolve(), folder.resolve()
    if folder.exists():
        return any(each.exists() and each.samefile(folder) for each in (path, *path.parents))
    return path.is_relative_to(folder)
