"""Imported by the fork server of `gateway_harness`, so that its children start warm."""

import importlib

import numpy as np

from streamrrcf import StreamRRCF
from streamrrcf.loading import from_bytes

importlib.import_module("streamrrcf.cli.watch")
importlib.import_module("streamrrcf.fleet.replay")

_detector = StreamRRCF(n_trees=4, tree_size=32, seed=0)
_detector.process_many(np.sin(np.arange(300)))
from_bytes(_detector.to_bytes()).process_one(100.0, lambda explanation: None)
