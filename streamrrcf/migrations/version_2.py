"""From format 2 (release 0.2.0) to format 3, except for the default features.

Format 2 has scalar records as dicts, as format 3 does, and the incident tracker's records as
structured arrays whose headers name their fields.
"""

import numpy as np

from streamrrcf.persistence.layout import format_layout, pack_records
from streamrrcf.persistence.state_reader import State, StateReader


def upgrade_state(class_name: str, parameters: State, learned: State) -> None:
    """Convert both dicts in place."""
    if class_name == "WindowedDetector":
        learned["can_accept"] = parameters.pop("accept_jumps", True)
    elif class_name == "StreamRRCF":
        reader = StateReader(learned, "state.learned").read_group("incidents")
        for name in "channels", "episodes":
            if (records := reader.read_value(name, np.ndarray | None)) is not None:
                layout = format_layout(records.dtype)
                layout = layout.replace("own_peak", "univariate_peak")
                layout = layout.replace("shadow_end", "suppression_end")
                learned["incidents"][name] = pack_records(records, layout)
