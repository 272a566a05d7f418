import re

import pytest
from river.datasets import WaterFlow

from streamrrcf import StreamRRCF
from streamrrcf.cli import main


def test_demo_lists_incidents_of_detector_and_known_faults(capsys, tmp_path):
    pytest.importorskip("matplotlib")
    assert main(["demo", "--plot", str(tmp_path / "demo.png")]) == 0
    incident_text, fault_text = capsys.readouterr().out.split("Known faults")
    detector = StreamRRCF(seed=0)
    for x, flow in WaterFlow():
        detector.process_one({"flow": flow}, t=x["Time"].replace(tzinfo=None))
    expected = [str(incident) for incident in detector.get_incidents()]
    assert re.findall(r"^  (incident .*)", incident_text, re.MULTILINE) == expected
    assert re.search(r"flow \w+ at 2022-04-27", incident_text)
    assert re.search(r"2022-04-27.*water loss.*alarm .* its start", fault_text)
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")


def test_demo_applies_detector_options(capsys):
    assert main(["demo", "--threshold", "1", "--warm-up", "200"]) == 0
    output = capsys.readouterr().out
    assert (output.count("during warm-up"), output.count("missed")) == (1, 3)
