import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from longeval_cli.support import columns

texts = st.lists(st.text("ab\0é", max_size=20))


@given(texts, texts, st.booleans())
def test_a_lookup_agrees_with_a_dict_even_when_hashes_collide(monkeypatch, keys, others, collide):
    places = {key: place for place, key in enumerate(dict.fromkeys(keys))}
    with monkeypatch.context() as patch:
        if collide:
            patch.setattr(columns, "hash_text", lambda column: np.zeros(len(column), np.uint64))
        lookup = columns.Lookup(pa.array(list(places), pa.string()))
        found = lookup.find(pa.array(others + keys, pa.string()))
    assert found.tolist() == [places.get(text, -1) for text in others + keys]


@given(texts)
def test_a_hash_depends_on_the_text_alone(values):
    together = columns.hash_text(pa.array(["pad", *values]).slice(1)).tolist()
    assert together == [columns.hash_text(pa.array([value]))[0] for value in values]
    assert len(set(together)) == len(set(values))
