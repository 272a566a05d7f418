"""Write a small saved file of each detector, with its expected scores, to tests/fixtures/state/.

    python -m scripts.generate_state_fixtures

The tests open these files, so that no release breaks what an earlier one saved. Once a format
version is released, its directory must never be written again.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from streamrrcf import (
    SRCNN,
    Fleet,
    IsolationForest,
    KSigmaFilter,
    QuantileFilter,
    RobustRandomCutForest,
    SpectralResidual,
    StreamRRCF,
    TimeSeriesDetector,
    WindowedDetector,
)
from streamrrcf.persistence.archive import VERSION
from streamrrcf.persistence.codec import DETECTORS

FIXTURE_DIRECTORY = Path(__file__).parent.parent / "tests" / "fixtures" / "state"
FOREST_PARAMS: dict[str, Any] = {"n_trees": 4, "tree_size": 32, "seed": 0}
TRAINING_LENGTH = 400


def generate_rows() -> tuple[list[list[float]], list[list[float]]]:
    """Return the rows before and after saving. A fault spans both."""
    rows = np.random.default_rng(0).normal([20, 5], [1, 0.2], (TRAINING_LENGTH + 60, 2)).round(2)
    rows[TRAINING_LENGTH - 3 : TRAINING_LENGTH + 3, 0] += 30
    return rows[:TRAINING_LENGTH].tolist(), rows[TRAINING_LENGTH:].tolist()


def create_detector(class_name: str) -> Any:
    window = 8
    weights = np.random.default_rng(0).normal(0, 0.2, 15 * window**2 + 8 * window)
    return {
        "IsolationForest": lambda: IsolationForest(**FOREST_PARAMS),
        "KSigmaFilter": lambda: KSigmaFilter(create_detector("WindowedDetector"), window_size=50),
        "QuantileFilter": lambda: QuantileFilter(create_detector("SpectralResidual"), 0.9, 50),
        "RobustRandomCutForest": lambda: RobustRandomCutForest(**FOREST_PARAMS),
        "SRCNN": lambda: SRCNN(weights),
        "SpectralResidual": lambda: SpectralResidual(window=16),
        "StreamRRCF": lambda: StreamRRCF(**FOREST_PARAMS),
        "TimeSeriesDetector": lambda: TimeSeriesDetector(**FOREST_PARAMS),
        "WindowedDetector": lambda: WindowedDetector(RobustRandomCutForest(**FOREST_PARAMS)),
    }[class_name]()


def create_trained_detector(class_name: str) -> Any:
    detector = create_detector(class_name)
    if class_name == "TimeSeriesDetector":
        detector.fit(np.array(generate_rows()[0]))
    else:
        score_rows(detector, generate_rows()[0])
    return detector


def score_rows(detector: Any, rows: list[list[float]]) -> dict[str, list[Any]]:
    """Score and learn the rows; return the scores, and the anomaly mask if there is one."""
    if isinstance(detector, TimeSeriesDetector):
        result = detector.detect(np.array(rows))
        return {"scores": result.score.tolist(), "flags": result.is_anomaly.tolist()}
    scores, flags = [], []
    for row in rows:
        scores.append(detector.score_one(row))
        if hasattr(detector, "classify"):
            flags.append(bool(detector.classify(scores[-1])))
        detector.learn_one(row)
    return {"scores": scores, "flags": flags}


def main() -> None:
    directory = FIXTURE_DIRECTORY / f"v{VERSION}"
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    before, after = generate_rows()
    expected = {}
    for class_name in sorted(DETECTORS):
        detector = create_trained_detector(class_name)
        detector.save(directory / f"{class_name}.npz")
        expected[class_name] = score_rows(detector, after)
    with Fleet(directory / "fleet", **FOREST_PARAMS) as fleet:
        fleet.process_many(["pump"] * len(before), before)
    document = json.dumps({"rows": after, "expected": expected})
    (directory / "expected.json").write_text(document + "\n", "utf-8")
    print(f"wrote {directory}")


if __name__ == "__main__":
    main()
