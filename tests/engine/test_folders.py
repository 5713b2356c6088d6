"""Each DuckDB engine removes the folders that killed ones left."""

import tempfile
from concurrent.futures import ThreadPoolExecutor

from longeval_cli.engine.duck import _private_folder


def test_engines_that_end_side_by_side_neither_fail_nor_leave_data(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def use(number):
        with _private_folder() as folder:
            (folder / "data").write_text(str(number))
            return int((folder / "data").read_text())

    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(use, range(1500))] == [*range(1500)]
    assert not [*tmp_path.rglob("data")]
