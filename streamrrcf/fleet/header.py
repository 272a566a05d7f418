"""The fleet-wide data that every checkpoint stores."""

import dataclasses
import logging
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from streamrrcf.fleet.device_params import DeviceParams, Params
from streamrrcf.persistence.state_reader import StateReader
from streamrrcf.pipeline.config import DetectorConfig
from streamrrcf.samples.channels import MAX_CHANNELS

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FleetHeader:
    """Everything besides the devices that replaying the journal depends on, and the user's note.

    Attributes
    ----------
    default_seed
        The seed of new detectors whose `seed` parameter is None.
    applied_sequence
        Every device file includes the journal records up to this one.
    """

    params: DeviceParams
    max_channels: int
    note: Any = None
    default_seed: int = field(default_factory=lambda: secrets.randbits(31))
    applied_sequence: int = 0

    @classmethod
    def from_state(cls, state: dict[str, Any], source: str) -> FleetHeader:
        # Format 1 has only "keywords" and "note".
        defaults: dict[str, Any] = {
            "detector_params": state.get("keywords"),
            "device_params": {},
            "max_channels": MAX_CHANNELS,
            "default_seed": secrets.randbits(31),
            "applied_sequence": 0,
        }
        reader = StateReader(defaults | state, source)
        return cls(
            DeviceParams(
                reader.read_value("detector_params", dict), reader.read_value("device_params", dict)
            ),
            reader.read_int("max_channels"),
            reader.read_value("note", object),
            reader.read_int("default_seed"),
            reader.read_int("applied_sequence"),
        )

    def get_state(self) -> dict[str, Any]:
        return {
            "detector_params": self.params.defaults,
            "device_params": self.params.overrides,
            "max_channels": self.max_channels,
            "note": self.note,
            "default_seed": self.default_seed,
            "applied_sequence": self.applied_sequence,
        }

    def with_params(
        self,
        detector_params: Params,
        device_params: Mapping[str, Params] | None,
        keys: Iterable[str],
        source: str,
    ) -> FleetHeader:
        """Apply and log changed parameters. Raises ValueError if an immutable one differs."""
        current_params = self.params
        changes = DetectorConfig(**current_params.defaults).resolve_changes(detector_params, source)
        overrides = current_params.overrides if device_params is None else device_params
        new_params = DeviceParams(current_params.defaults | changes, overrides)
        # The order of patterns decides their precedence.
        has_new_overrides = list(new_params.overrides.items()) != list(
            current_params.overrides.items()
        )
        if has_new_overrides:
            current_params.check_update(new_params, keys, source)
        for name, value in changes.items():
            logger.warning(
                "%s: changed %s from %r to %r; the learned state is retained",
                *(source, name, current_params.defaults[name], value),
            )
        if has_new_overrides:
            logger.warning(
                "%s: changed the per-device parameters to %.500r; the learned state is retained",
                *(source, new_params.overrides),
            )
        return dataclasses.replace(self, params=new_params)
