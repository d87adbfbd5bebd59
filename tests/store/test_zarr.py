import json
import re

import numpy as np
import pyarrow as pa
import pytest
import xarray
import zarr
from scipy import sparse

from dpu import DpuError
from dpu.io.place import place_at
from dpu.store.zarr import Group, write_group

ROWS = 4000


@pytest.fixture
def written(tmp_path):
    rng = np.random.default_rng(0)
    members = {
        "a/dense": rng.normal(size=(ROWS, 300)).astype(np.float32),  # three chunks
        "a/zeros": np.zeros(ROWS, np.uint8),
        "a/flags": rng.random(ROWS) < 0.5,
        "a/none": np.empty(0),
        "a/swapped": np.arange(ROWS).astype(">u8"),
        "a/strided": rng.normal(size=(7, 5)).T,
        "counts": sparse.csr_array(rng.poisson(0.05, (ROWS, 40)).astype(np.uint16)),
        "names": pa.array(["é" * (row % 4) for row in range(ROWS)]),
        "blank": pa.array([""] * ROWS),
    }
    place = place_at(tmp_path / "a folder with 100% odd #characters?")
    write_group(place, members)
    return place, members


@pytest.mark.parametrize(
    "rows", [range(ROWS), range(5, 900), range(0, ROWS, 3), [0, 3999], [4], []], ids=str
)
def test_any_rows_read_back(written, rows):
    place, members = written
    group, rows = Group(place), np.array(rows, int)
    np.testing.assert_array_equal(group.array("a/dense", rows), members["a/dense"][rows])
    firsts = group.map_chunks(lambda values: values[:, 0].tolist(), "a/dense", rows)
    assert [value for chunk in firsts for value in chunk] == members["a/dense"][rows, 0].tolist()
    np.testing.assert_array_equal(group.array("a/zeros", rows), members["a/zeros"][rows])
    np.testing.assert_array_equal(
        group.matrix("counts", 40, rows).toarray(), members["counts"][rows].toarray()
    )
    for name in ("names", "blank"):
        assert group.strings(name, rows).to_pylist() == members[name].take(rows).to_pylist()


def test_a_group_is_plain_zarr(written):
    place, members = written
    group = zarr.open_group(place.path, mode="r")
    for name in ("a/dense", "a/zeros", "a/flags", "a/none", "a/swapped", "a/strided"):
        np.testing.assert_array_equal(group[name][:], members[name])
        np.testing.assert_array_equal(Group(place).array(name), members[name])
    counts = group["counts"]
    parts = tuple(counts[part][:] for part in ("data", "indices", "indptr"))
    assert (sparse.csr_array(parts, tuple(counts.attrs["shape"])) != members["counts"]).nnz == 0


@pytest.mark.parametrize("name", ["c.1.0", "zarr.json"])
@pytest.mark.parametrize("fault", ["flip", "cut", "extend", "delete"])
def test_a_damaged_or_missing_object_is_named(written, name, fault):
    place, _ = written
    path = place.path / "a/dense" / name
    content = path.read_bytes()
    path.unlink()
    flipped = bytes([content[0] ^ 1]) + content[1:]
    if fault != "delete":
        path.write_bytes({"flip": flipped, "cut": content[:-9], "extend": content + b"x"}[fault])
    problem = "missing" if fault == "delete" else "damaged"
    with pytest.raises(DpuError, match=re.escape(f"{path} is {problem}")):
        Group(place).array("a/dense")


def test_xarray_opens_every_group(site):
    groups = [
        path.parent
        for folder in (site.corpus, site.out)
        for path in folder.rglob("zarr.json")
        if json.loads(path.read_text())["node_type"] == "group"
    ]
    opened = {group.name: xarray.open_zarr(group, consolidated=False).load() for group in groups}
    assert opened["pages"]["id_hash"].dims == ("row", "id_hash_axis_1")
    assert opened["views"]["vec"].shape[0] == opened["views"].sizes["row"]
