"""The gateway's own state, which the journal stores as a list of changes."""

from collections.abc import Sequence
from typing import Any

type Change = Sequence[Any]  # a name and plain values


class DurableState:
    """State that is rebuilt after a restart by applying the last snapshot and the later changes.

    Attributes
    ----------
    unsaved_changes
        Changes that the journal does not have yet.
    """

    def __init__(self) -> None:
        self.unsaved_changes: list[Change] = []

    def record_change(self, *change: Any) -> None:
        self.apply_change(*change)
        self.unsaved_changes.append(change)

    def apply_change(self, name: str, *values: Any) -> None:
        raise NotImplementedError

    def get_snapshot(self) -> list[Change]:
        """Changes that rebuild the current state in a new instance."""
        raise NotImplementedError
