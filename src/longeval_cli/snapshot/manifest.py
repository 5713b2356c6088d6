"""What a snapshot is: the names in its folder, and the schema of its manifest.

Other stages describe their own settings, so a section may hold more keys than its type here.
"""

from datetime import date
from pathlib import Path
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, convert

from longeval_cli import __version__
from longeval_cli.snapshot.topics import Origin
from longeval_cli.support.errors import InputError, shorten
from longeval_cli.support.files import Json, read_json, sha256

FORMAT = "longeval-snapshot"
FORMAT_VERSIONS = 2, 3  # 3 is judged, revised or imported, which a reader of 2 would mistake

MANIFEST, CARD, QUERIES, QRELS = "manifest.json", "README.md", "queries.tsv.gz", "qrels.trec.gz"
TOPICS = "topics.jsonl"
# Loaders take the first `queries.*` and `qrels.*`, so no other name starts like those.
QUERY_LABELS = "query-labels.tsv.gz"
CLICK_LABELS, JUDGMENTS = "click-labels.trec.gz", "judgments.trec.gz"
MODEL_GRADES = "model-grades.tsv.gz"
LABELS = "labels.json"  # beside withheld qrels: the manifest's `Sections` in full
REVEALING = frozenset({QRELS, CLICK_LABELS, JUDGMENTS, MODEL_GRADES, TOPICS, LABELS})
TEXT_FIELDS = ("title", "abstract", "fullText")

_Filled = Meta(min_length=1)
Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]


class Tool(Struct):
    name: str
    version: str


class Revises(Struct):
    manifest_sha256: str
    reason: str
    changes: list[str]


class Privacy(Struct):
    min_users: Count
    count_by: str
    personal_data: str


class Strong(Struct):
    types: list[str]
    dwell: float | None


class Selection(Struct):
    click_types: list[str]
    privacy: Privacy
    max_searches_per_user: Positive | UnsetType | None = UNSET  # unset by 0.1.0, with its rules
    strong: Strong | None = None
    merge_queries: list[str] = []


class Step(Struct):
    step: str
    queries: Count
    searches: Count
    clicks: Count


class Examination(Struct):
    curve: Annotated[list[float], _Filled]
    source: str


class Model(Struct):
    name: str
    examination: Examination | None = None
    perseverance: Json | float | None = None


class Relevance(Struct):
    discretizer: Json
    model: Model | None = None
    min_clicks: Count | None = None
    judgment_scale: dict[int, int] | None = None  # None without judgments
    model_grades: bool = False


class Counts(Struct):
    queries: Positive
    queries_passing_filter: Count = 0
    queries_below_floor: Count = 0
    queries_without_positive_label: Count = 0
    queries_removed: Count = 0  # by revisions
    queries_held_out: Count = 0
    documents: Count | None = None
    # The rest is withheld along with the qrels.
    qrels_pairs: Count = 0
    grades: dict[int, Count] = {}
    click_labels: Count = 0
    judgments: Count = 0
    model_grades: Count = 0
    empty_topics: Count = 0


class Day(Struct):
    day: date
    searches: Count
    clicks: Count


class Rank(Struct):
    rank: Positive
    impressions: Positive
    clicks: Count


class Bin(Struct):
    min: Count
    max: Count
    queries: Count


class Statistics(Struct):
    days: list[Day] = []
    ranks: list[Rank] = []  # empty if the log has no rankings
    per_query: dict[str, Annotated[list[Bin], _Filled]] = {}


class QueryLabel(Struct):
    made_by: str
    queries: Count
    values: Count


class Shard(Struct):
    path: str
    records: Count
    sha256: str = ""


class Documents(Struct):
    shards: list[Shard]
    counts: dict[str, int] = {}
    path: str = "documents"
    text_fields: list[str] = []


class Topics(Struct):
    """It stays public, so it must not depend on the labels."""

    generator: Origin
    written_for_version: Positive | None = None  # if for an earlier one


class Withheld(Struct):
    files: dict[str, str]


class Imported(Struct):
    layout: Literal["beir", "longeval", "trec"]
    assessors: str | None = None

    @property
    def is_judged(self) -> bool:
        """LongEval's qrels come from clicks, as do those that we write in its layout."""
        return bool(self.assessors) or self.layout != "longeval"


class Sections(Struct, kw_only=True):
    """What tells of the labels. A snapshot that withholds them shows only a part."""

    relevance: Relevance
    counts: Counts
    statistics: Statistics


class Manifest(Sections, kw_only=True, rename={"start": "from", "end": "to"}):
    format: str
    format_version: int
    tool: Tool
    collection: str | None = None
    licence: str | None = None
    language: str = "english"
    snapshot: str
    version: Positive = 1
    revises: Revises | None = None
    imported: Imported | None = None  # then it has no log, and may have no dates
    start: str = ""
    end: str = ""
    period: str = ""
    selection: Selection | None = None
    funnel: list[Step] = []
    query_labels: dict[str, QueryLabel] = {}
    documents: Documents | None
    topics: Topics | None = None
    withheld: Withheld | None = None
    files: dict[str, str]

    def __post_init__(self) -> None:
        dates = {"from": self.start, "to": self.end, "period": self.period}
        log = {"selection": self.selection, "funnel": self.funnel, "days": self.statistics.days}
        needed = (dates if self.start else {}) if self.imported else dates | log
        if missing := [key for key, value in needed.items() if not value]:
            raise ValueError(f"`{missing[0]}` is missing or empty")

    @property
    def revealing(self) -> list[str]:
        """The names of its files that tell of the labels, wherever they lie."""
        judged = self.relevance.judgment_scale is not None
        present = {
            QRELS: True,
            CLICK_LABELS: judged and not self.imported,
            JUDGMENTS: judged,
            MODEL_GRADES: self.relevance.model_grades,
            TOPICS: self.topics,
            LABELS: self.withheld,
        }
        return [name for name, there in present.items() if there]


def typed(content: Json) -> Manifest:
    """Or a ValueError that says where it departs from the schema."""
    return convert(content, Manifest, str_keys=True)


def head(format_version: int) -> Json:
    tool = {"name": "longeval-cli", "version": __version__}
    return {"format": FORMAT, "format_version": format_version, "tool": tool}


def has_manifest(folder: Path) -> bool:
    return (folder / MANIFEST).is_file() and read_json(folder / MANIFEST).get("format") == FORMAT


def folder_name(snapshot: str, version: int) -> str:
    return snapshot if version == 1 else f"{snapshot}.v{version}"


def withheld_home(given: Path, manifest: Manifest) -> Path:
    """`given` is the folder of a release's withheld files, or this snapshot's own."""
    own = (given / LABELS).exists()
    return given if own else given / folder_name(manifest.snapshot, manifest.version)


def imprint(name: str | None, licence: str | None, language: str = "english") -> Json:
    """Without a name `collection` is absent, so that loaders fall back on the folder's name."""
    from longeval_cli.indexing.analysis import Analysis  # loads Arrow, which a reader does without

    stated: Json = {"licence": " ".join((licence or "").split()) or None}
    if (language := Analysis(language.lower()).settings()["language"]) != "english":
        stated["language"] = language
    if name is None:
        return stated
    if not name.strip() or "/" in name or not name.isprintable():
        raise InputError(
            f"The collection's name {shorten(name)} cannot start a dataset id. "
            "Choose one line of text without a slash."
        )
    return {"collection": name.strip(), **stated}


def files_in(folder: Path) -> list[str]:
    return [p.relative_to(folder).as_posix() for p in sorted(folder.rglob("*")) if p.is_file()]


def checksums(folder: Path) -> dict[str, str]:
    return {name: sha256(folder / name) for name in files_in(folder)}


def is_litter(name: str) -> bool:
    """Whether a file manager or an archiver adds files of this name by itself."""
    litter = {".ds_store", "thumbs.db", "desktop.ini", ".directory", "__macosx"}
    return name.lower() in litter or name.startswith("._") or name.endswith(":Zone.Identifier")
