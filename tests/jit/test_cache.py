import importlib
import sys

import numba
import pytest

from streamrrcf.jit import cache

CALLER = """
from streamrrcf.jit.decorators import kernel
{import_statement}

@kernel
def compute(value):
    return {callee}(value)
"""
CALLEE = """
from streamrrcf.jit.decorators import inlined
from sample_package.constants import OFFSET

@inlined
def scale(value):
    return {factor} * value + OFFSET
"""


@pytest.fixture
def package(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")  # the tests inspect `__pycache__`
    directory = tmp_path / "sample_package"
    directory.mkdir()
    write_caller(directory, "from sample_package.callee import scale", "scale")
    (directory / "callee.py").write_text(CALLEE.format(factor=2))
    (directory / "constants.py").write_text("OFFSET = 0")
    return directory


def write_caller(package, import_statement, callee):
    source = CALLER.format(import_statement=import_statement, callee=callee)
    (package / "caller.py").write_text(source)


def import_and_compute():
    """Return the result and the cache hit count, as a new process would get them."""
    for name in [name for name in sys.modules if name.startswith("sample_package")]:
        del sys.modules[name]
    cache._hash_module.cache_clear()
    importlib.invalidate_caches()
    compute = importlib.import_module("sample_package.caller").compute
    return compute(10), compute.stats.cache_hits.total()


@pytest.mark.parametrize(
    ("import_statement", "callee"),
    [
        ("from sample_package.callee import scale", "scale"),
        ("lazy from sample_package.callee import scale", "scale"),
        ("from sample_package import callee", "callee.scale"),
        ("import sample_package.callee", "sample_package.callee.scale"),
    ],
)
def test_changed_callee_or_constant_invalidates_caller(package, import_statement, callee):
    write_caller(package, import_statement, callee)
    assert import_and_compute() == (20, 0)
    assert import_and_compute() == (20, 1)
    (package / "callee.py").write_text(CALLEE.format(factor=3))
    assert import_and_compute() == (30, 0)
    (package / "constants.py").write_text("OFFSET = 1")
    assert import_and_compute() == (31, 0)


def test_source_replaced_after_import_does_not_cache_old_code(package):
    import_and_compute()
    compute = sys.modules["sample_package.caller"].compute
    (package / "callee.py").write_text(CALLEE.format(factor=3))
    cache._hash_module.cache_clear()
    assert compute(1.5) == 3
    import_and_compute()
    assert sys.modules["sample_package.caller"].compute(1.5) == 4.5


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda data: b"",
        lambda data: data[:-20],
        lambda data: data[:500] + bytes(100) + data[600:],
    ],
)
def test_corrupt_cache_file_is_a_miss_and_is_replaced(package, corrupt):
    import_and_compute()
    (path,) = package.rglob("*.nbc")
    path.write_bytes(corrupt(path.read_bytes()))
    assert import_and_compute() == (20, 0)
    assert import_and_compute() == (20, 1)


def test_failed_cache_write_is_ignored(package):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        result = import_and_compute()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result == (20, 0)
    assert list((package / "__pycache__").iterdir()) == []
