"""The manual's `python` blocks run, and so do the `$ ` lines of its `console` blocks."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.markdown_blocks import FENCE, PAGES, ROOT, read_blocks

RUNNABLE_LANGUAGES = ("python", "console")
# The commands must be this Python with this checkout, whatever is on the PATH.
SHELL_PRELUDE = """
set -e -o pipefail
python() { "$TESTED_PYTHON" "$@"; }
streamrrcf() { python -m streamrrcf "$@"; }
"""


def run_command(command):
    bash = shutil.which("bash") or pytest.skip("the manual's commands need bash")
    process = subprocess.run(
        [bash, "-c", SHELL_PRELUDE + command],
        env={**os.environ, "TESTED_PYTHON": sys.executable, "PYTHONPATH": str(ROOT)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=600,
    )
    if process.returncode and "' extra;" in process.stderr:
        pytest.skip(process.stderr.strip())
    assert process.returncode == 0, f"{command}\n{process.stderr}"


def run_page(page):
    namespace = {"__name__": "__main__"}
    for block in read_blocks(page, *RUNNABLE_LANGUAGES):
        if block.language == "python":
            block.execute(namespace)
        else:
            assert block.get_commands(), (
                f"{page}:{block.line_offset} has no line with a `$ ` prompt"
            )
            for command in block.get_commands():
                run_command(command)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if read_blocks(page, *RUNNABLE_LANGUAGES)],
    ids=lambda page: page.name,
)
def test_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("```python\nx = 1\n```\n\n```python\nassert x == 2, 'not two'\n```\n", "not two"),
        ("```console\n$ streamrrcf detect \\\n    absent.csv | cat\n```\n", "No such file"),
    ],
)
def test_run_page_raises_on_failing_block(text, message, tmp_path):
    (tmp_path / "page.md").write_text(text)
    with pytest.raises(AssertionError, match=message):
        run_page(tmp_path / "page.md")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist_and_fences_are_well_formed(page):
    prose = FENCE.sub("", page.read_text("utf-8"))
    assert "```" not in prose, "a fence is indented or unclosed"
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def read_anchors(page):
    headings = re.findall(r"^#+ (.+)", FENCE.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_anchors_exist(page):
    prose = FENCE.sub("", page.read_text("utf-8"))
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#([^)]+)", prose):
        assert anchor in read_anchors(page.parent / (target or page.name)), f"{target}#{anchor}"
