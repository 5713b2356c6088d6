"""What a document id may be, wherever it enters: logs, sources, lists and sheets."""

import re
from numbers import Integral

import pyarrow as pa
import pyarrow.compute as pc

from longeval_cli.support.columns import text_bytes
from longeval_cli.support.errors import shorten

MAX_ID_BYTES = 1_000

_WHOLE = re.compile(r"-?[0-9]+\.0")  # as a data frame writes whole numbers once one is missing
_ROUNDED = re.compile(r"-?[0-9]([.,][0-9]+)?[eE]\+[0-9]+")
_DOUBTFUL = r"[^!-~]|^-?[0-9]+\.0$|[0-9][eE]\+"


class RoundedIdError(ValueError):
    """A long number that a spreadsheet or a float has cut short."""


def document_id(value: object) -> str:
    """`value` as an id that a TREC file and a database can both hold, or else a ValueError.

    Space around it is dropped, and `12.0` is `12`, as a number and as text.
    """
    if isinstance(value, str):
        text = value.strip()
    elif isinstance(value, Integral) and not isinstance(value, bool):
        text = str(value)
    elif isinstance(value, float) and value.is_integer():
        text = str(int(value)) if abs(value) < 2**53 else f"{value:E}"
    elif value is None:
        raise ValueError("the document id is missing")
    else:
        raise ValueError(f"a document id should be text or a whole number, not {shorten(value)}")
    if not text or " " in text or not text.isprintable():
        raise ValueError(
            f"the document id {shorten(text)} is empty, or holds a space or a control character, "
            "which TREC files cannot carry"
        )
    if len(text if text.isascii() else text.encode()) > MAX_ID_BYTES:
        raise ValueError(f"the document id is over {MAX_ID_BYTES:,} bytes long")
    if "+" in text and _ROUNDED.fullmatch(text):
        raise RoundedIdError(
            f"the document id {shorten(value)} has lost digits in a spreadsheet or as a float. "
            "Export the column as text"
        )
    return normal_form(text)


def normal_form(name: str) -> str:
    """What an id is compared by where its own spelling must stay, as in qrels and snapshots."""
    return name[:-2] if name.endswith(".0") and _WHOLE.fullmatch(name) else name


def document_ids(values: pa.Array) -> pa.Array:
    """`document_id` of each value, as strings: null where it is null or bad."""
    if pa.types.is_dictionary(values.type):
        return document_ids(values.dictionary).take(values.indices)
    if pa.types.is_integer(values.type):
        return values.cast(pa.string())
    if values.type not in (pa.string(), pa.large_string(), pa.string_view()):
        return _one_by_one(values)
    values = values.cast(pa.string())
    sizes, (data, _) = pc.binary_length(values), text_bytes(values)
    odd = pc.or_(pc.equal(sizes, 0), pc.greater(sizes, MAX_ID_BYTES))
    if len(data) and (data.min() < 0x21 or data.max() > 0x7E or (data == ord("+")).any()):
        odd = pc.or_(odd, pc.match_substring_regex(values, _DOUBTFUL))
    else:
        odd = pc.or_(odd, pc.ends_with(values, ".0"))
    if not odd.true_count:
        return values
    return pc.replace_with_mask(values, odd, _one_by_one(values.filter(odd)))


def _one_by_one(values: pa.Array) -> pa.Array:
    distinct = values.dictionary_encode()
    ids = [_or_none(value) for value in distinct.dictionary.to_pylist()]
    return pa.array(ids, pa.string()).take(distinct.indices)


def _or_none(value: object) -> str | None:
    try:
        return document_id(value)
    except ValueError:
        return None
