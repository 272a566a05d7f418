"""Keyed detectors, checkpoints and worker processes."""
