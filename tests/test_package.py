"""The package as a whole: its docstrings, its imports, and where it can be installed."""

import ast
import importlib
import inspect
import os
import re
import shutil
import subprocess
import sys
import tomllib

import pytest

import streamrrcf
from streamrrcf import StreamRRCF
from tests.markdown_blocks import ROOT

PACKAGE = ROOT / "streamrrcf"
# Lowest first. A package imports only from lower layers, so the stages cannot import each other.
LAYERS = (
    "_typing _optional",
    "jit persistence",
    "core",
    "_parallel metrics samples",
    "features forest thresholds incidents",
    "pipeline",
    "detectors",
    "migrations plot",
    "isolation offline spectral evaluation",
    "loading",
    "fleet io spark",
    "gateway __init__",
    "cli",
    "__main__",
)
# Modules whose distribution has another name.
DISTRIBUTIONS = {"paho": "paho-mqtt", "umap": "umap-learn"}


def list_public_names(module):
    for name in module.__all__:
        value = getattr(module, name)
        if callable(value) or inspect.ismodule(value):
            yield f"{module.__name__}.{name}", value
        if inspect.ismodule(value):
            yield from list_public_names(value)


PUBLIC = {
    "streamrrcf": streamrrcf,
    **dict(list_public_names(streamrrcf)),
    "streamrrcf.spark.detect": importlib.import_module("streamrrcf.spark").detect,
}


@pytest.mark.parametrize("name", PUBLIC)
def test_public_name_has_a_docstring_with_an_example(name):
    assert ">>> " in (PUBLIC[name].__doc__ or "")


@pytest.mark.parametrize("name", [name for name in PUBLIC if inspect.isclass(PUBLIC[name])])
def test_public_methods_have_docstrings(name):
    members = inspect.getmembers(
        PUBLIC[name], lambda member: inspect.isfunction(member) or isinstance(member, property)
    )
    own_members = [
        (method, member)
        for method, member in members
        if not method.startswith("_")
        and getattr(member, "fget", member).__module__.startswith("streamrrcf")
    ]
    assert [method for method, member in own_members if not inspect.getdoc(member)] == []


def list_imports(path):
    """Each imported name, split at its dots, wherever in the file the import stands."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        match node:
            case ast.Import(names):
                yield from (alias.name.split(".") for alias in names)
            case ast.ImportFrom(module, names, level):
                assert not level, f"{path} has a relative import"
                yield from ([*module.split("."), alias.name] for alias in names)
            case ast.Call(ast.Name("import_extra"), [ast.Constant(module), _]):
                yield module.split(".")


def test_imports_follow_the_layers():
    levels = {name: level for level, layer in enumerate(LAYERS) for name in layer.split()}
    violations = []
    for path in PACKAGE.rglob("*.py"):
        source = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for name in list_imports(path):
            target = name[1] if name[1:] and name[1] in levels else "__init__"
            if name[0] == "streamrrcf" and target != source and levels[target] >= levels[source]:
                violations.append(f"{path.relative_to(ROOT)} imports {'.'.join(name)}")
    assert violations == []


def test_every_import_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    requirements = list(project["dependencies"])
    for extra in project["optional-dependencies"].keys() - {"test", "bench", "dev", "docs"}:
        requirements += project["optional-dependencies"][extra]
    declared = {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}
    imported = {name[0] for path in PACKAGE.rglob("*.py") for name in list_imports(path)}
    foreign = imported - sys.stdlib_module_names - {"streamrrcf"}
    assert {DISTRIBUTIONS.get(name, name.replace("_", "-")) for name in foreign} == declared


SCORE_WITHOUT_WRITING = """
import os, streamrrcf

for directory in streamrrcf.__path__[0], os.environ["HOME"]:
    assert directory.startswith(os.getcwd()), directory
    try:
        os.mkdir(os.path.join(directory, "probe"))
    except PermissionError:
        continue
    raise SystemExit(f"{directory} is writable")
print(streamrrcf.StreamRRCF(seed=0).process_many([n % 7 for n in range(400)]).score[-1])
"""


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_scoring_works_with_read_only_installation_and_home(tmp_path):
    command = [sys.executable, "-c", SCORE_WITHOUT_WRITING]
    if os.geteuid() == 0:  # permissions bind root only once it gives up this capability
        setpriv = shutil.which("setpriv") or pytest.skip("as root, this needs setpriv")
        command = [setpriv, "--bounding-set=-dac_override", "--inh-caps=-dac_override", *command]
    shutil.copytree(PACKAGE, tmp_path / "streamrrcf", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "home").mkdir()
    modes = {path: path.stat().st_mode for path in (tmp_path, *tmp_path.rglob("*"))}
    try:
        for path, mode in modes.items():
            path.chmod(mode & ~0o222)
        process = subprocess.run(
            command,
            cwd=tmp_path,
            env={"HOME": str(tmp_path / "home"), "PYTHONPATH": str(tmp_path)},
            capture_output=True,
            text=True,
        )
    finally:
        for path, mode in modes.items():
            path.chmod(mode)
    assert (process.returncode, process.stderr) == (0, "")
    expected = StreamRRCF(seed=0).process_many([n % 7 for n in range(400)]).score[-1]
    assert float(process.stdout) == pytest.approx(expected)
