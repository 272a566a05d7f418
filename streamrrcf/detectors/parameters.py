"""Constructor parameters as attributes, which river requires. Assignment takes effect or raises."""

from typing import Any

from streamrrcf.persistence.base import get_parameter_names
from streamrrcf.pipeline.config import PARAMETERS


def expose_parameters[Class: type](cls: Class) -> Class:
    """Give a class one attribute per constructor parameter, from its `config` if it has one."""
    for name in get_parameter_names(cls):
        is_in_config = hasattr(cls, "config") and name in PARAMETERS
        setattr(cls, name, _ConfigParameter(name) if is_in_config else _ReadOnlyParameter(name))
    return cls


class _ReadOnlyParameter:
    """A parameter that the constructor assigns once. Reading it costs nothing extra."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __set__(self, detector: Any, value: Any) -> None:
        if self._name in vars(detector):
            cls_name = type(detector).__name__
            raise AttributeError(f"{self._name} cannot change after a {cls_name} is constructed")
        vars(detector)[self._name] = value


class _ConfigParameter(_ReadOnlyParameter):
    """A parameter that is stored in the detector's `config`. Assigning it calls `mutate`."""

    def __get__(self, detector: Any, owner: type | None = None) -> Any:
        return self if detector is None else getattr(detector.config, self._name)

    def __set__(self, detector: Any, value: Any) -> None:
        detector.mutate({self._name: value})
