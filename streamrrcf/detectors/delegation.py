"""How a wrapper calls the detector inside it, which may be the end of a river pipeline."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from river import base


def run_atomically(
    calls: Sequence[Callable[[], object]], get_progress: Callable[[], object]
) -> None:
    """Make all of the calls or none: Ctrl-C is raised only after the remaining ones.

    Each call must be safe to repeat, or else be atomic and change the result of `get_progress`.
    """
    position = None
    try:
        for index, call in enumerate(calls):
            position = index, get_progress()
            call()
    except KeyboardInterrupt:
        if position is not None:
            index, progress = position
            for call in calls[index + (get_progress() != progress) :]:
                call()
        raise


def create_sample_counter(detector: Any) -> Callable[[], object]:
    """Return a function whose result changes with each sample, for this package's detectors."""
    last = get_last_step(detector)
    if not hasattr(last, "anomaly_detector"):
        return lambda: getattr(last, "n_seen", None)
    count_inner = create_sample_counter(last.anomaly_detector)  # a filter passes some on uncounted
    return lambda: (getattr(last, "n_seen", None), count_inner())


def pass_sample(detector: Any, method_name: str, x: Any, t: Any) -> None:
    """Call `skip_one` or `defer_one`, if it exists, behind a pipeline's untrained transformers."""
    *steps, last = _list_steps(detector)
    if method := getattr(last, method_name, None):
        for step in steps:
            if isinstance(step, base.Transformer):
                x = step.transform_one(x)
        method(x, **select_time_keyword(method, t))


def resolve_deferred(detector: Any, lasting: bool) -> None:
    """Tell the detector whether its deferred samples began a lasting change."""
    if method := getattr(get_last_step(detector), "settle_skipped", None):
        method(lasting)


def select_time_keyword(method: Callable[..., Any], t: Any) -> dict[str, Any]:
    """Return `{"t": t}` if there is a time and the method takes it."""
    return {"t": t} if t is not None and _takes_time(getattr(method, "__func__", method)) else {}


def get_last_step(detector: Any) -> Any:
    return _list_steps(detector)[-1] if hasattr(detector, "steps") else detector


@functools.lru_cache(256)
def _takes_time(function: Callable[..., Any]) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return any(each.name == "t" or each.kind is each.VAR_KEYWORD for each in parameters)


def _list_steps(detector: Any) -> list[Any]:
    if not hasattr(detector, "steps"):
        return [detector]
    return [inner for step in detector.steps.values() for inner in _list_steps(step)]
