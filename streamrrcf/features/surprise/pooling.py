"""From the deviations of all channels to the forest's point, and from its score to the result.

docs/how-it-works.md has the formulas. `scripts/fit_weights.py` writes weights.json.
"""

import json
import math
from importlib.resources import files
from typing import Any

from streamrrcf._typing import BoolArray, FloatArray, StructArray, StructScalar
from streamrrcf.features.surprise import parameters
from streamrrcf.features.surprise.table import FEATURE_COUNT, FEATURE_NAMES, INDEX, IS_CAPPED
from streamrrcf.jit.decorators import inlined
from streamrrcf.persistence.records import Float, Record

WEIGHTS_FILE = files(__package__).joinpath("weights.json")
WEIGHTS = Record(
    features=Float()[FEATURE_COUNT],
    channel_growth=Float(),
    baseline=Float(),
    mean_size=Float(),
    memory=Float(),
    forest=Float(),
)
POOLING = Record(
    evidence=Float(0),  # with hysteresis; 1 is about the default threshold
    memory=Float(0, 1),  # the decaying peak of `evidence`, up to 1
    total_size=Float(0),  # the sum over the features of log(1 + size^4) / 4
    mean_size=Float(0),  # over a window
    baseline=Float(0),  # that feature's term of `total_size`
)


def create_weights(fitted: dict[str, Any]) -> StructArray:
    """A feature that has not been fitted yet has the prior weight."""
    features = [fitted["features"].get(name, parameters.PRIOR_WEIGHT) for name in FEATURE_NAMES]
    return WEIGHTS.create(**fitted | {"features": features})


# All detectors share this array.
FITTED_WEIGHTS = create_weights(json.loads(WEIGHTS_FILE.read_text()))


@inlined
def compute_evidence(feature: int, fourth_power: float) -> float:
    """A feature's unweighted evidence, given the fourth power of its deviation."""
    if fourth_power < 0.01:  # most are, and log1p is slow
        return fourth_power
    return min(
        math.log1p(fourth_power), parameters.EVIDENCE_CAP if IS_CAPPED[feature] else math.inf
    )


@inlined
def pool_channels(
    evidence: StructArray, mask: BoolArray, deviations: FloatArray, point: FloatArray
) -> None:
    """Set each feature's 4-norm over the channels: in `deviations` to the fourth power.

    So a fault in one channel is not diluted, and one in several counts for more.
    """
    for feature in range(FEATURE_COUNT):
        deviations[feature] = point[feature] = 0.0
    for channel in range(len(evidence)):
        deviation, size = evidence[channel].deviation, evidence[channel].size
        for feature in range(FEATURE_COUNT):
            deviations[feature] += mask[channel, feature] * (deviation[feature] ** 2) ** 2
            point[feature] += mask[channel, feature] * (size[feature] ** 2) ** 2
    for feature in range(FEATURE_COUNT):
        point[feature] = math.sqrt(math.sqrt(point[feature]))


@inlined
def compute_pooling(
    stream: StructScalar,
    weights: StructScalar,
    deviations: FloatArray,
    point: FloatArray,
    pooled: StructScalar,
) -> None:
    """Set `pooled` to the stream's POOLING after the next sample."""
    previous, total, product = stream.pooling, 0.0, 1.0
    for feature in range(FEATURE_COUNT):
        total += weights.features[feature] * compute_evidence(feature, deviations[feature])
        product *= math.sqrt(math.sqrt(1 + (point[feature] ** 2) ** 2))
    total /= 1 + weights.channel_growth * stream.log_channel_count
    pooled.evidence = total * (parameters.HYSTERESIS if previous.evidence > 1 else 1.0)
    decay = 1 - 1 / (parameters.MEMORY_WINDOWS * stream.window)
    pooled.memory = max(decay * previous.memory, min(pooled.evidence, 1.0))
    pooled.total_size = math.log(product)
    pooled.mean_size = previous.mean_size + (pooled.total_size - previous.mean_size) / stream.window
    pooled.baseline = math.log1p(point[INDEX.baseline] ** 4) / 4


@inlined
def compute_score_offset(pooled: Any, weights: Any, log_channel_count: float) -> Any:
    """Return the score without the forest's term. The fit calls it on arrays, as Python."""
    size = (
        pooled.total_size
        + weights.baseline * pooled.baseline
        + weights.mean_size * pooled.mean_size
    )
    size += weights.memory * pooled.memory
    ranking = size / (size + parameters.HALF_RANKING_SIZE * (1 + log_channel_count))
    odds = parameters.THRESHOLD_ODDS * pooled.evidence**parameters.ALARM_EXPONENT
    ranking_share = 1 - parameters.ALARM_SHARE - weights.forest
    return parameters.ALARM_SHARE * odds / (1 + odds) + ranking_share * ranking
