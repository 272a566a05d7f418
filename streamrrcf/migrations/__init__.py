"""Conversion of saved state from earlier formats, one format at a time.

These modules import no record type for reading old state, so a later change cannot break them.
Their result is by field name, and is validated when it is loaded.
"""

from typing import Any

from streamrrcf.migrations import surprise, version_1, version_2
from streamrrcf.persistence.state_reader import State, StateReader


def migrate_state(version: int, class_name: str, state: Any) -> State:
    """Convert one detector's state to the present format. Nested detectors are loaded already."""
    reader = StateReader(state)
    parameters, learned = reader.read_value("parameters", dict), reader.read_value("learned", dict)
    if version == 1:
        learned = version_1.upgrade_state(class_name, parameters, learned)
    version_2.upgrade_state(class_name, parameters, learned)
    if class_name in ("StreamRRCF", "WindowedDetector") and parameters["features"] == "surprise":
        surprise.upgrade_state(version, parameters, learned)
    return {"parameters": parameters, "learned": learned}
