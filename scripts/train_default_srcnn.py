"""Train the network that comes with the package, and write streamrrcf/spectral/srcnn.npz.

    python scripts/train_default_srcnn.py [FILE]

It trains on simulated series only, and needs the `torch` extra and about 3 GB of memory.
"""

import sys
from pathlib import Path

import torch

from streamrrcf import spectral

SEED = 0
PACKAGED_NETWORK_PATH = Path(__file__).parent.parent / "streamrrcf" / "spectral" / "srcnn.npz"


def main(output_path: str | Path = PACKAGED_NETWORK_PATH) -> None:
    torch.set_num_threads(1)  # sums, and so the weights, would depend on the number of threads
    # Cycles, trends and clean windows make the discontinuity at a window's ends a normal case.
    series = spectral.simulate_series(4000, 2000, "varied", seed=SEED)
    training, validation, test = spectral.training_windows(
        series, window=48, stride=8, clean_share=0.5, seed=SEED
    ).split(0.9, 0.05, seed=SEED)
    network, _ = spectral.train_srcnn(
        training, validation, epochs=8, batch_size=128, peak_rate=0.7, patience=8, seed=SEED
    )
    network.save(output_path)
    print(network.evaluate(test))


if __name__ == "__main__":
    main(*sys.argv[1:])
