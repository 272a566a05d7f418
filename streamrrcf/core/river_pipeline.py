"""How a filter recognizes the call with which a river pipeline decides whether to pass a sample on.

`Pipeline.learn_one` calls a filter's `learn_one(x)` and only then `classify(score_one(x))`. A loop
over a sensor that repeats its reading makes the same calls, even with the same object, and means
the next sample. Only the caller tells them apart.
"""

import sys


def is_pipeline_training() -> bool:
    """Whether river's `Pipeline.learn_one` called the calling `score_one`.

    It takes about 0.2 µs, so ask only about the object that `learn_one` received last.
    """
    callee = sys._getframe(1)
    frame = callee.f_back  # None if MATLAB, R or other native code made the call
    # An override in a subclass passes the pipeline's call on.
    while frame and frame.f_code.co_name == "score_one":
        if frame.f_locals.get("self") is not callee.f_locals["self"]:
            return False
        frame = frame.f_back
    return (
        frame is not None
        and frame.f_code.co_qualname == "Pipeline.learn_one"
        and frame.f_globals["__name__"] == "river.compose.pipeline"
    )
