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
        old = self.params
        changes = DetectorConfig(**old.defaults).resolve_changes(detector_params, source)
        overrides = old.overrides if device_params is None else device_params
        new = DeviceParams(old.defaults | changes, overrides)
        messages = [f"{k} from {old.defaults[k]!r} to {value!r}" for k, value in changes.items()]
        # The order of patterns decides their precedence.
        if list(new.overrides.items()) != list(old.overrides.items()):
            old.check_update(new, keys, source)
            messages.append(f"the per-device parameters to {new.overrides!r:.500}")
        for message in messages:
            logger.warning("%s: changed %s; the learned state is retained", source, message)
        return dataclasses.replace(self, params=new)
