"""How a filter reaches a wrapped detector that keeps time, also at the end of a river pipeline."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

from river import base


@runtime_checkable
class SupportsSkip(Protocol):
    """A detector whose time can advance without training. `t` is passed if the method takes it."""

    def skip_one(self, x: Any) -> None: ...


@runtime_checkable
class SupportsDefer(Protocol):
    """A detector that tells an anomaly, which it may learn later, from maintenance."""

    def defer_one(self, x: Any) -> None: ...


@runtime_checkable
class SupportsSettle(Protocol):
    """A detector that is told whether a run of anomalies was the start of a lasting change."""

    def settle_skipped(self, lasting: bool) -> None: ...


def skip_sample(detector: Any, x: Any, t: Any) -> bool:
    """Advance the detector's time, and return False if it keeps none."""
    last = _list_steps(detector)[-1]
    if isinstance(last, SupportsSkip):
        last.skip_one(_transform_sample(detector, x), **select_time_keyword(last.skip_one, t))
    return isinstance(last, SupportsSkip)


def defer_sample(detector: Any, x: Any, t: Any) -> bool:
    """As `skip_sample`, for an anomalous sample."""
    last = _list_steps(detector)[-1]
    if not isinstance(last, SupportsDefer):
        return skip_sample(detector, x, t)
    last.defer_one(_transform_sample(detector, x), **select_time_keyword(last.defer_one, t))
    return True


def resolve_deferred(detector: Any, lasting: bool) -> None:
    last = _list_steps(detector)[-1]
    if isinstance(last, SupportsSettle):
        last.settle_skipped(lasting)


def select_time_keyword(method: Callable[..., Any], t: Any) -> dict[str, Any]:
    """Return `{"t": t}` if there is a time and the method takes it."""
    return {"t": t} if t is not None and _takes_time(getattr(method, "__func__", method)) else {}


@functools.lru_cache(256)
def _takes_time(function: Callable[..., Any]) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return any(each.name == "t" or each.kind is each.VAR_KEYWORD for each in parameters)


def _transform_sample(detector: Any, x: Any) -> Any:
    """Apply a pipeline's transformers, without training them."""
    for step in _list_steps(detector)[:-1]:
        if isinstance(step, base.Transformer):
            x = step.transform_one(x)
    return x


def _list_steps(detector: Any) -> list[Any]:
    if not hasattr(detector, "steps"):
        return [detector]
    return [inner for step in detector.steps.values() for inner in _list_steps(step)]
