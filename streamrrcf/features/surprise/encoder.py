"""From readings to points by the default features."""

import math
from collections import deque
from collections.abc import Hashable, Sequence

import numpy as np

from streamrrcf._typing import FloatArray
from streamrrcf.features.base import Encoded, Encoder, restored_features, stacked_features
from streamrrcf.features.deviation_filter import Bounds
from streamrrcf.features.moments import LARGEST_VALUE
from streamrrcf.features.normalizers import NORMALIZATIONS, are_summaries, lighten
from streamrrcf.features.surprise import kernels
from streamrrcf.features.surprise.itemizing import itemize
from streamrrcf.features.surprise.starting import start
from streamrrcf.features.surprise.tracks import (
    LEVEL,
    LONG_MATCH,
    LONG_MEAN,
    N_FEATURES,
    N_FIRST,
    NAMES,
    SHORT_MATCH,
    SHORT_MEAN,
    TRACK,
)
from streamrrcf.persistence.state_reader import State, StateReader

_LAG = 64  # samples are learned this late, so that a fault's start cannot mask the rest
_FARTHEST_LEARNED = 3.0  # in scales: a glitch that was not flagged must not blind the normalizer
_PAST_WEIGHT = 8  # times that of an accepted level, which is as normal after a year as after a day

_MATCHES = slice(SHORT_MATCH, LONG_MATCH + 1)
_MEANS = slice(SHORT_MEAN, LONG_MEAN + 1)


class SurpriseEncoder(Encoder):
    """Ten features per channel, normalized, and pooled over the channels into one point."""

    n_features, n_first = N_FEATURES, N_FIRST

    def __init__(self, window: int, normalization: str, accepts: bool) -> None:
        self._window, self._method, self._accepts = window, NORMALIZATIONS[normalization], accepts
        self._tracks = np.zeros(0, TRACK)
        self._waiting: deque[FloatArray] = deque()
        self._n_learned = 0

    def observe(self, values: FloatArray) -> Encoded:
        features, point = np.empty((len(values), N_FEATURES)), np.empty(N_FEATURES + 1)
        peak = kernels.observe(self._tracks, values, self._method, features, point)
        return features, point, peak

    def advance(
        self, values: FloatArray, features: FloatArray, flagged: bool
    ) -> Sequence[FloatArray]:
        tracks = self._tracks
        if len(values) > len(tracks):
            tracks = self._tracks = np.append(tracks, np.zeros(len(values) - len(tracks), TRACK))
        if not kernels.advance_all(tracks, values, features, flagged, self._accepts):
            return ()
        is_new = (tracks["n_first"] == N_FIRST) & (tracks["age"] == 0)
        new = tracks[is_new]
        first = np.full((N_FIRST, len(tracks), N_FEATURES), np.nan)
        first[:, is_new] = start(new, self._window, self._method)
        tracks[is_new] = new
        return () if self._n_learned else [self._learn_now(row, 0.0) for row in first]

    def learn(self, features: FloatArray) -> Sequence[FloatArray]:
        waiting, n_learned = self._waiting, self._n_learned
        if n_learned:
            waiting.append(features)
            if len(waiting) > _LAG or len(waiting) > n_learned // 4:
                return (self._learn_now(waiting.popleft(), _FARTHEST_LEARNED),)
        return ()

    def accept(self, held: list[FloatArray], span: int) -> Sequence[FloatArray]:
        kernels.trust_all(self._tracks, span)
        centres, scales = self._tracks["centres"].copy(), self._tracks["scales"].copy()
        if not self._n_learned:
            return ()
        latest = held[-1][:, LEVEL]
        is_away = np.abs(latest - centres[: len(latest), LEVEL]) > scales[: len(latest), LEVEL]
        for channel in np.flatnonzero(is_away):
            for part in LEVEL, _MEANS:
                lighten(self._tracks["summaries"][channel, part], _PAST_WEIGHT * max(len(held), 32))
        points = []
        for features in held:
            centre, reach = centres[: len(features)], _FARTHEST_LEARNED * scales[: len(features)]
            whole = features.clip(centre - reach, centre + reach)
            # The level is learned however far out it is, and the means as they will be there.
            whole[:, LEVEL] = features[:, LEVEL]
            has_moved = np.abs(features[:, LEVEL] - centre[:, LEVEL]) > scales[: len(whole), LEVEL]
            whole[has_moved, _MEANS] = features[has_moved, LEVEL, np.newaxis]
            points.append(self._learn_now(whole, math.inf))
        return points

    def limited(self, values: FloatArray, features: FloatArray, bounds: Bounds) -> Encoded:
        return self._itemized(values, features, bounds, np.empty(features.shape))[1]

    def attribute(
        self, values: FloatArray, features: FloatArray, bounds: Bounds | None, blame: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        latest = np.append(self._tracks["latest"], np.zeros(len(values) - len(self._tracks)))
        readings = np.where(np.isfinite(values), values, latest)
        expected = readings.repeat(N_FEATURES).reshape(features.shape)
        bounds = np.zeros((2, len(values))) if bounds is None else bounds
        strengths = self._itemized(values, features, bounds, expected)[0]
        leads = (strengths == strengths.max(axis=0)) & (strengths > 0)
        shares = leads / np.maximum(leads.sum(axis=0), 1) @ blame[:N_FEATURES]
        strengths[:, _MATCHES] /= 2  # one matched reading is a noisy guess
        guess = expected[np.arange(len(values)), strengths.argmax(axis=1)]
        return shares, guess, readings - guess

    def dimension_names(self, channels: Sequence[Hashable]) -> Sequence[Hashable]:
        return (*NAMES, "ruler")

    def _itemized(
        self, values: FloatArray, features: FloatArray, bounds: Bounds, expected: FloatArray
    ) -> tuple[FloatArray, Encoded]:
        strengths, point, kept = np.empty(features.shape), np.empty(N_FEATURES + 1), features.copy()
        peak = itemize(
            self._tracks, values, features, self._method, bounds, strengths, expected, point, kept
        )
        return strengths, (kept, point, peak)

    def _learn_now(self, features: FloatArray, farthest: float) -> FloatArray:
        point = np.empty(N_FEATURES + 1)
        self._n_learned += 1
        kernels.learn(self._tracks, features, self._method, farthest, self._n_learned, point)
        return point

    @property
    def nbytes(self) -> int:
        return self._tracks.nbytes + _LAG * (8 * N_FEATURES * len(self._tracks) + 128)

    def get_state(self) -> State:
        return {
            "tracks": {name: self._tracks[name] for name in TRACK.names or ()},
            "waiting": stacked_features(self._waiting, len(self._tracks), N_FEATURES),
            "n_learned": self._n_learned,
        }

    def load_state(self, saved: StateReader, n_channels: int) -> None:
        fields, tracks = saved.read_group("tracks"), np.zeros(n_channels, TRACK)
        for name in TRACK.names or ():
            tracks[name] = fields.read_array(name, TRACK[name].base, tracks[name].shape)
            largest = (1e20 * LARGEST_VALUE) ** (2 if name in ("errors", "summaries") else 1)
            is_possible = np.abs(tracks[name], dtype=float) < largest
            fields.require(name == "first" or is_possible.all(), name, "is too large")
        windows = np.where(tracks["n_first"] < N_FIRST, 0, self._window)  # set when a track starts
        fields.require((tracks["window"] == windows).all(), "window", "differs")
        fields.require((tracks["scales"] >= 0).all(), "scales", "are negative")
        for name, end in (("n_first", N_FIRST + 1), ("partner", n_channels), ("age", 2**62)):
            fields.require(((tracks[name] >= 0) & (tracks[name] < end)).all(), name, "is no count")
        fields.require(are_summaries(tracks["summaries"]), "summaries", "are negative")
        self._tracks, self._n_learned = tracks, saved.read_int("n_learned")
        self._waiting = deque(restored_features(saved, "waiting", n_channels, N_FEATURES))
