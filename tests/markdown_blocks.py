"""Extraction of fenced code blocks from the Markdown documentation."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


class CodeBlock(NamedTuple):
    page: Path
    line_offset: int
    language: str
    text: str

    def execute(self, namespace):
        # The padding makes a traceback name the page's own line.
        exec(compile("\n" * self.line_offset + self.text, self.page, "exec"), namespace)

    def get_commands(self):
        """Return the lines that follow a `$ ` prompt, with backslash continuations joined."""
        return re.findall(r"^\$ (.*)", self.text.replace("\\\n", " "), re.MULTILINE)


def read_blocks(page, *languages):
    text = page.read_text("utf-8")
    return [
        CodeBlock(page, text.count("\n", 0, match.start(2)), *match.groups())
        for match in FENCE.finditer(text)
        if match[1] in languages
    ]
