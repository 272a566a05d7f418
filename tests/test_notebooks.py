import os
import sys
from pathlib import Path

import pytest

from tests.markdown_blocks import ROOT

nbclient = pytest.importorskip("nbclient", reason="running notebooks needs nbclient")
nbformat = pytest.importorskip("nbformat", reason="running notebooks needs nbformat")
pytest.importorskip("ipykernel", reason="running notebooks needs ipykernel")
pytest.importorskip("matplotlib", reason="the notebooks need the 'plot' extra")

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def test_notebooks_are_discovered():
    assert NOTEBOOKS


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_has_no_stored_output_and_runs(path, tmp_path, monkeypatch):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    code_cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in code_cells), "clear the outputs before committing"
    if any("train_srcnn" in cell.source for cell in code_cells):
        pytest.importorskip("torch", reason="training needs the 'torch' extra")

    # The kernel must be this Python with this checkout, whatever kernels the user has installed.
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "jupyter"))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    nbclient.NotebookClient(notebook, timeout=300, kernel_name="python3").execute(cwd=tmp_path)

    outputs = [output for cell in code_cells for output in cell.outputs]
    assert any("image/png" in output.get("data", ()) for output in outputs), (
        "the notebook has no figure output"
    )
