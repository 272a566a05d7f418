"""Two river pipelines that select the channels of a sample, score it and classify it.

`StreamRRCF` normalizes its channels, so its pipeline has no scaler. A scaler in front of it does
harm: river trains a transformer on every sample, so one glitch or NaN corrupts the scale.

The bare forest does need a scaler. That belongs inside the filter, which keeps anomalous samples
from both. The filter is the last step, since a pipeline has no `classify` method.
"""

import random

from river import compose, preprocessing

from streamrrcf import KSigmaFilter, RobustRandomCutForest, StreamRRCF


def read_motor(sample_count=2000):
    """Simulate a motor whose current follows its load, except for an overload at sample 1,500."""
    rng = random.Random(0)
    for index in range(sample_count):
        load = rng.uniform(40, 80)
        current = load / 10 + rng.gauss(0, 0.2) + (8 if index == 1500 else 0)
        yield {"id": "motor-3", "load": load, "current": current}


def print_anomalies(name, detector):
    model = compose.Select("load", "current") | detector
    for index, sample in enumerate(read_motor()):
        if model[-1].classify(model.score_one(sample)):
            print(f"{name}, sample {index}: {sample['current']:.1f} A, load {sample['load']:.0f}%")
        model.learn_one(sample)


def main():
    print_anomalies("StreamRRCF", StreamRRCF(seed=0))
    scorer = preprocessing.StandardScaler() | RobustRandomCutForest(scoring="depth", seed=0)
    print_anomalies("forest", KSigmaFilter(scorer, k=6, warm_up=256))


if __name__ == "__main__":
    main()
