"""Finding the classifiers that `--classifier` or a filter names."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from longeval_cli.config.filters import LEVELS, Filter
from longeval_cli.selection.classifiers import base, behaviour, text
from longeval_cli.selection.classifiers.base import Classifier
from longeval_cli.selection.classifiers.manual import ManualLabelsClassifier
from longeval_cli.support import plugins
from longeval_cli.support.errors import InputError, PluginError, one_of, shorten
from longeval_cli.support.sheets import SHEET_SUFFIXES

_KINDS: tuple[type[Classifier], ...] = (
    text.IsBooleanClassifier,
    text.WordCountClassifier,
    behaviour.ClicksClassifier,
    text.IntentClassifier,
    text.RecencyClassifier,
    behaviour.TrendingClassifier,
    behaviour.ClickDelayClassifier,
    behaviour.SearchBurstClassifier,
    text.AbstractLengthClassifier,
)
BUILT_IN = {kind.name: kind for kind in _KINDS}
# These are columns of the plan. Their settings are stored, and their verdicts never are.
IN_PLAN = {name: kind for name, kind in BUILT_IN.items() if "log" in kind().inputs}


def planned_as(classifier: Classifier) -> str | None:
    """The name of the classifier in `IN_PLAN` that this one is, with its settings."""
    for name, kind in IN_PLAN.items():
        # A subclass of the others may have a `classify` of its own.
        is_fixed = issubclass(kind, base.SqlClassifier | behaviour.ClicksClassifier)
        if type(classifier) is kind or (is_fixed and isinstance(classifier, kind)):
            return name
    return None


AnyClassifiers = Classifier | Path | str | Iterable[Classifier | Path | str]


def as_classifiers(given: AnyClassifiers) -> list[Classifier]:
    """One or several, of which the names and paths are loaded."""
    if isinstance(given, Classifier):
        return [given]
    if isinstance(given, Path | str):
        return load_classifiers(given)
    return [classifier for each in given for classifier in as_classifiers(each)]


def load_classifiers(name: str | Path) -> list[Classifier]:
    """A built-in classifier, a review sheet's labels, or the `classifiers` of a Python file."""
    if name in BUILT_IN:
        return [BUILT_IN[str(name)]()]
    path = Path(name)
    if SHEET_SUFFIXES & {suffix.lower() for suffix in path.suffixes}:
        return [ManualLabelsClassifier(path)]
    if name == "manual":
        raise PluginError("For manual labels, name the review sheet: --classifier review.tsv")
    if not path.suffix and not path.is_file():
        raise PluginError(
            f"{name} is neither a file nor a classifier. {one_of(str(name), BUILT_IN)}"
        )
    found = plugins.load(path, "classifiers")
    items = found if isinstance(found, list | tuple) else [found]
    return [_checked(item, path) for item in items]


def _checked(item: object, path: Path) -> Classifier:
    if not isinstance(item, Classifier):
        hint = " Add () to make an instance." if isinstance(item, type) else ""
        raise PluginError(f"{path}: `classifiers` holds {shorten(item)}, not a classifier.{hint}")
    kind = type(item)
    name, level = getattr(item, "name", None), getattr(item, "level", None)
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise PluginError(f"{path}: {kind.__name__} needs a `name`.")
    if level not in LEVELS:
        raise PluginError(f"{path}: {name!r} has the level {level!r}. {one_of(str(level), LEVELS)}")
    if "summary" in item.inputs and (level != "queries" or "log" in item.inputs):
        raise PluginError(f"{path}: {name!r} reads the summary, so it can only judge its queries.")
    unwritten = (base.RowClassifier.classify, base.AggregateClassifier.classify)
    lacks = getattr(kind, "classify", None) in unwritten or kind.verdicts is Classifier.verdicts
    if lacks and not planned_as(item):
        raise PluginError(
            f"{path}: {name!r} should be a RowClassifier or an AggregateClassifier "
            "with a `classify` method."
        )
    vars(item)["origin"] = str(path)
    return item


def built_ins_for(snapshot_filter: Filter, besides: Sequence[Classifier] = ()) -> list[Classifier]:
    """The built-in classifiers that the filter's rules name, unless `besides` has that name.

    Refuses a rule that is at another level than its classifier.
    """
    names = dict.fromkeys(rule.classifier for rule in snapshot_filter.rules)
    wanted = BUILT_IN.keys() - {classifier.name for classifier in besides}
    found = [BUILT_IN[name]() for name in names if name in wanted]
    for rule in snapshot_filter.rules:
        levels = [each.level for each in (*besides, *found) if each.name == rule.classifier]
        if levels and rule.level not in levels:
            raise InputError(
                f"{snapshot_filter.source}: {rule.classifier!r} classifies {levels[0]}, not "
                f"{rule.level}. Move the rule under `{levels[0]}:`."
            )
    return found
