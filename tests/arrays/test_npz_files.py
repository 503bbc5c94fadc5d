import mmap
import subprocess
import sys

import numpy as np
import pytest

from mixlake.arrays.npz import open_npz
from mixlake.arrays.npz_writer import Member, write_npz
from mixlake.errors import DamageError, UsageError

ARRAYS = {
    "odd": np.arange(3, dtype=np.uint8),
    "wide é": np.arange(12.0).reshape(4, 3),
    "none": np.empty((0, 8), np.int16),
    "names": np.array(["a", "漢字"]),
}


def test_numpy_reads_what_is_written_and_views_are_aligned(tmp_path):
    path = tmp_path / "a.npz"
    write_npz(path, [Member(name, each.dtype, each.shape, np.array_split(each, 2)) for name, each in ARRAYS.items()])
    with np.load(path) as loaded:
        np.testing.assert_equal(dict(loaded), ARRAYS)
    mapped = open_npz(path)
    np.testing.assert_equal(mapped, ARRAYS)
    for array in mapped.values():
        assert isinstance(array.base, mmap.mmap) and not array.flags.writeable
        assert array.ctypes.data % 64 == 0


def test_numpy_files_are_mapped(tmp_path):
    arrays = ARRAYS | {"fortran": np.asfortranarray(ARRAYS["wide é"]), "scalar": np.array(5, ">i4")}
    np.savez(tmp_path / "a.npz", **arrays)
    np.testing.assert_equal(open_npz(tmp_path / "a.npz"), arrays)


def test_what_cannot_be_mapped_is_named(tmp_path):
    path = tmp_path / "a.npz"
    with pytest.raises(UsageError, match="cannot read"):
        open_npz(path)
    np.savez_compressed(path, a=np.arange(9))
    with pytest.raises(UsageError, match="compressed"):
        open_npz(path)
    np.savez(path, a=np.array([{}]))
    with pytest.raises(DamageError, match="pickled"):
        open_npz(path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(DamageError, match="cut short"):
        open_npz(path)


def test_the_readers_import_only_numpy():
    code = "import sys, mixlake; mixlake.open_npz, mixlake.TarIndex; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "numpy" in modules and not {"pyarrow", "duckdb", "tokenizers", "click"} & set(modules)
