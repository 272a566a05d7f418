import re
import runpy

import pytest

from tests.markdown_blocks import ROOT

# What each example must print, in this order.
EXPECTED_OUTPUT = {
    "edge_gateway.py": [
        "starting at minute 0, with 0 pumps",
        "power cut",
        "starting at minute 480, with 12 pumps",
        "minute 800, pump-07: vibration is up",
        "done: 900 readings",
    ],
    "river_pipeline.py": ["StreamRRCF, sample 1500: ", "forest, sample 1500: "],
    "sensor_loop.py": ["at 2025-03-03 08:25, 5.551 where", "at 2025-03-03 08:25 for "],
}


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example_reports_fault_with_few_false_alarms(path, capsys):
    runpy.run_path(str(path), run_name="__main__")
    output, expected = capsys.readouterr().out, EXPECTED_OUTPUT[path.name]
    assert re.search(".*".join(map(re.escape, expected)), output, re.DOTALL), output
    assert len(output.splitlines()) <= len(expected) + 3, output
