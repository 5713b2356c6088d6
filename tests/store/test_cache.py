import pyarrow as pa

from longeval_cli.store import cache, tables

ONE, TWO = pa.table({"n": [1]}), pa.table({"n": [2, 3]})


def test_a_step_is_redone_when_its_inputs_change(db):
    asked = []

    def square(n):
        return cache.step(db, "square", n, lambda: asked.append(n) or ({"is": n * n}, {}))

    assert [square(n).details["is"] for n in (2, 2, 3, 3, 2)] == [4, 4, 9, 9, 4]
    assert asked == [2, 3, 2]


def test_a_result_replaces_all_parts_of_the_one_before(db):
    cache.put(db, "key", "old", {}, {"kept": ONE, "dropped": ONE})
    cache.put(db, "key", "new", {"a": 1}, {"kept": TWO})
    assert cache.get(db, "key", "old") is None
    assert cache.get(db, "key", "new") == cache.Entry("new", {"a": 1}, {"kept": TWO})
    assert db.count(tables.blobs) == 1


def test_similar_keys_are_kept_apart(db):
    keys = ["s/may", "s/May", "s/may-2", "s/may.2", "s/ma_", "s/ma%", "s/mé"]
    for key in keys:
        cache.put(db, key, "", {}, {"rows": pa.table({"key": [key]})})
    for key in keys:
        assert cache.get(db, key, "").parts == {"rows": pa.table({"key": [key]})}


def test_clearing_spares_only_a_builds_digests(db):
    cache.put(db, "summary/may", "", {}, {"rows": ONE})
    cache.put(db, "figures//may", "", {})
    cache.put(db, "build//may", "", {})
    cache.clear(db)
    assert (cache.names(db, ""), db.count(tables.blobs)) == (["build//may"], 0)
