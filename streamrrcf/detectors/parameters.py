"""Constructor parameters as attributes, which river requires. Assignment takes effect or raises."""

from typing import Any


class ConfigParameter:
    """A parameter that is stored in the detector's `config`. Assigning it calls `mutate`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, detector: Any, owner: type | None = None) -> Any:
        return self if detector is None else getattr(detector.config, self._name)

    def __set__(self, detector: Any, value: Any) -> None:
        detector.mutate({self._name: value})


class ReadOnlyParameter:
    """A parameter that the constructor assigns once. Reading it costs nothing extra."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, detector: Any, value: Any) -> None:
        if self._name in vars(detector):
            cls_name = type(detector).__name__
            raise AttributeError(f"{self._name} cannot change after a {cls_name} is constructed")
        vars(detector)[self._name] = value
