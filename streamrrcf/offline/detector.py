"""The train-then-detect interface."""

from collections.abc import Hashable
from typing import Any, NamedTuple, Self

import numpy as np
from river import base
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from streamrrcf._typing import FloatArray, IntArray
from streamrrcf.core.times import restore_time
from streamrrcf.core.validation import MAX_SAMPLES, check_choice, check_integer
from streamrrcf.detectors.forest import RobustRandomCutForest
from streamrrcf.features.window.normalizers import NORMALIZATIONS
from streamrrcf.features.window.ring_buffer import MAX_WINDOW
from streamrrcf.offline.calibration import compute_window_threshold, create_window_rule
from streamrrcf.offline.model import ModelConfig, WindowDetections, WindowModel
from streamrrcf.offline.series import is_series_list, read_series
from streamrrcf.offline.warm_start import create_stream, get_recent_samples
from streamrrcf.offline.windows import FEATURES, get_window_starts
from streamrrcf.persistence.base import SerializableMixin
from streamrrcf.persistence.state_reader import State, StateReader
from streamrrcf.samples.channels import Channels
from streamrrcf.samples.tables import read_timed_table
from streamrrcf.thresholds.rules import Method
lazy from streamrrcf import plot
lazy from streamrrcf.detectors.stream import StreamRRCF

_MIN_WINDOWS = 3


class _Fitted(NamedTuple):
    channels: Channels
    model: WindowModel
    n_windows: int
    recent: FloatArray  # training samples, for `to_stream`
    normal_scores: FloatArray
    spacing: int  # the stride of `normal_scores`
    threshold: float


class TimeSeriesDetector(SerializableMixin, base.Base):
    """Learns from normal series, then flags the unusual windows of others.

    A series is an array (samples x channels, or one dimension for one channel), a data frame, or a
    dict of columns, evenly spaced in time. A time column is not scored. A missing reading takes the
    one before it.

    Parameters
    ----------
    window
        The samples in a window, up to 100,000.
    stride
        The samples between the starts of windows in `detect`. None means `window`.
    training_stride
        The same in `fit`.
    features
        `"stats"` describes a channel's window by its mean, sd, minimum, maximum, RMS, skewness,
        kurtosis and slope. `"raw"` takes the readings themselves.
    normalization
        `"zscore"`, `"range"` or `"off"`, with the statistics of the training series.
    n_trees, tree_size, scoring
        As in `RobustRandomCutForest`. Each tree draws its own uniform sample of the windows.
    threshold_method, threshold_parameter
        `"auto"` sets the threshold above the tail of the training scores. Otherwise a rule of
        `thresholds.from_scores`, and its first option or a dict of options. Here `"contamination"`
        defaults to 0.01, and `"budget"` counts in samples. An option alone implies `"ksigma"`.
    seed
        Makes the results repeatable.

    Examples
    --------
    >>> series = np.sin(np.arange(3000) / 5) + np.random.default_rng(0).normal(0, 0.1, 3000)
    >>> series[2503] += 3
    >>> detector = TimeSeriesDetector(seed=0).fit(series[:2000])
    >>> result = detector.detect(series[2000:])
    >>> result.start[result.is_anomaly].tolist()
    [500]
    """

    def __init__(
        self,
        window: int = 10,
        stride: int | None = None,
        training_stride: int = 1,
        features: str = "stats",
        normalization: str = "zscore",
        n_trees: int = 100,
        tree_size: int = 256,
        scoring: str = "codisp",
        threshold_method: Method = "auto",
        threshold_parameter: Any = None,
        seed: int | None = None,
    ) -> None:
        self.window = check_integer("window", window, 1, MAX_WINDOW)
        self.stride = None if stride is None else check_integer("stride", stride, 1, MAX_SAMPLES)
        self.training_stride = check_integer("training_stride", training_stride, 1, MAX_SAMPLES)
        self.features = check_choice("features", features, FEATURES)
        self.normalization = check_choice("normalization", normalization, NORMALIZATIONS)
        forest = RobustRandomCutForest(n_trees, tree_size, scoring, seed=seed)  # checks these
        self.n_trees, self.tree_size = forest.n_trees, forest.tree_size
        self.scoring, self.seed = forest.scoring, forest.seed
        self._rule = create_window_rule(threshold_method, threshold_parameter, {})
        self.threshold_method, self.threshold_parameter = threshold_method, threshold_parameter
        self._stride = self.stride or self.window
        self._fit: _Fitted | None = None

    @property
    def is_fitted(self) -> bool:
        """Whether `fit` has succeeded."""
        return self._fit is not None

    @property
    def channels(self) -> tuple[Hashable, ...]:
        """The names of the channels."""
        return self._get_fit().channels.names

    @property
    def threshold(self) -> float:
        """The score that a window must exceed to be an anomaly."""
        return self._get_fit().threshold

    @property
    def normal_scores(self) -> FloatArray:
        """The scores that rules work on: of the training series, or those last given instead."""
        return self._get_fit().normal_scores.copy()

    def fit(self, series: Any, n_jobs: int = 1) -> Self:
        """Learn from a normal series or a list of them, in place of all that was learned before.

        No window crosses from one series to the next. Scoring uses `n_jobs` cores (-1 for all).
        """
        channels, tables = read_series(series, self.window)
        spacing = self.training_stride
        n_windows = sum(len(get_window_starts(len(rows), self.window, spacing)) for rows in tables)
        if n_windows < _MIN_WINDOWS:
            raise ValueError(
                f"training needs {_MIN_WINDOWS} or more windows, not {n_windows}: "
                "give more samples, or a smaller window or training_stride"
            )
        model = self._create_model(channels)
        scores = model.train(tables, spacing, n_jobs)
        threshold = compute_window_threshold(
            self._rule, scores, spacing, self._stride, model.get_max_score()
        )
        recent = get_recent_samples(tables, self.window)
        self._fit = _Fitted(channels, model, n_windows, recent, scores, spacing, threshold)
        return self

    def detect(self, series: Any, n_jobs: int = 1) -> Any:
        """The `WindowDetections` of a series, or a list of them for a list. Nothing is learned.

        If samples remain after the last window, one more window ends with the series.
        """
        results = self._detect_in_each(series, n_jobs)
        return results if is_series_list(series) else results[0]

    def update_threshold(
        self,
        method: Method | None = None,
        parameter: Any = None,
        *,
        series: Any = None,
        **options: Any,
    ) -> Self:
        """Change the threshold without retraining.

        Parameters
        ----------
        method, parameter, **options
            As in `thresholds.from_scores`; a number sets the threshold itself. The current rule
            and its options stay unless they are given. Another rule starts from its defaults.
        series
            Normal series whose scores, as `detect` gives them, replace `normal_scores`.
        """
        fit = self._get_fit()
        method = self._rule.method if method is None else method
        rule = create_window_rule(method, parameter, options, self._rule)
        if series is not None:
            fit = fit._replace(normal_scores=self._score_series_list(series), spacing=self._stride)
        threshold = compute_window_threshold(
            rule, fit.normal_scores, fit.spacing, self._stride, fit.model.get_max_score()
        )
        self._fit, self._rule = fit._replace(threshold=threshold), rule
        self.threshold_method, self.threshold_parameter = rule.method, dict(rule.options)
        return self

    def to_stream(self, **stream_params: Any) -> StreamRRCF:
        """A `StreamRRCF` that is ready at once and continues learning.

        It has this detector's parameters and threshold, and has learned the last 8,192 or so
        training samples. `stream_params` go to `StreamRRCF`. If they change what scores mean, the
        stream uses a rolling threshold instead.
        """
        fit = self._get_fit()
        shared = ("window", "features", "normalization", "n_trees", "scoring", "seed")
        params = {name: getattr(self, name) for name in shared}
        # Scores grow with the trees, so larger trees would exceed the threshold.
        params["tree_size"] = tree_size = min(self.tree_size, fit.n_windows)
        params["threshold"] = min(fit.threshold, 1 if self.scoring == "depth" else tree_size)
        return create_stream(fit.channels, fit.recent, params, stream_params)

    def plot(self, series: Any, kind: str = "all", **options: Any) -> Figure:
        """Draw one series with its `"anomalies"`, its `"scores"` with the threshold, or `"all"`.

        `options`, such as `time` and `faults`, go to `plot.signal`, `plot.scores` or `plot.run`.
        """
        check_choice("kind", kind, ("all", "anomalies", "scores"))
        if is_series_list(series):
            raise ValueError("plot draws one series, not a list of them")
        start, score, is_anomaly = self.detect(series)
        if kind == "all":
            return plot.run(
                series, score, self.threshold, start=start, window=self.window, **options
            )
        if kind == "anomalies":
            return plot.signal(series, is_anomaly, start=start, window=self.window, **options)
        middle, time = start + self.window // 2, options.pop("time", None)
        time = self._get_times(series, middle) if time is None else np.asarray(time)[middle]
        figure = plot.scores(score, self.threshold, time=time, **options).get_figure(root=True)
        assert figure is not None
        return figure

    def plot_histogram(self, series: Any = None, other: Any = None, **options: Any) -> Axes:
        """Draw the scores of `series` and `other`, or else `normal_scores`, with the threshold.

        Each is a series or a list of them. `options` go to `plot.histogram`.
        """
        if series is None:
            scores = {"normal": self.normal_scores}
        else:
            scores = {"series": self._score_series_list(series)}
        if other is not None:
            scores["other"] = self._score_series_list(other)
        return plot.histogram(scores, self.threshold, **options)

    def _get_fit(self) -> _Fitted:
        if self._fit is None:
            raise ValueError("the detector is not fitted: call fit with normal series first")
        return self._fit

    def _create_model(self, channels: Channels) -> WindowModel:
        config = ModelConfig(*(getattr(self, name) for name in ModelConfig._fields))
        return WindowModel(config, len(channels.names))

    def _get_times(self, series: Any, rows: IntArray) -> Any:
        """Return the times of these rows of a series, or else the row indices."""
        channels = self._get_fit().channels
        unknown = Channels(time_name=channels.time_name)
        times = read_timed_table(series, unknown, value_names=channels.names).times
        return rows if times is None else list(map(restore_time, *times.take(rows), strict=True))

    def _detect_in_each(self, series: Any, n_jobs: int = 1) -> list[WindowDetections]:
        fit, results = self._get_fit(), []
        for rows in read_series(series, self.window, fit.channels)[1]:
            starts = get_window_starts(len(rows), self.window, self._stride)
            scores = fit.model.score_windows(rows, self._stride, n_jobs)
            if starts[-1] + self.window < len(rows):
                starts = np.append(starts, len(rows) - self.window)
                scores = np.append(scores, fit.model.score_windows(rows[-self.window :], 1))
            results.append(WindowDetections(starts, scores, scores > fit.threshold))
        return results

    def _score_series_list(self, series: Any) -> FloatArray:
        return np.concatenate([result.score for result in self._detect_in_each(series)])

    def get_state(self) -> State:
        if (fit := self._fit) is None:
            return {"fit": None}
        stages = {"channels": fit.channels.get_state(), "model": fit.model.get_state()}
        return {"fit": fit._asdict() | stages}

    def load_state(self, reader: StateReader) -> None:
        if reader.read_value("fit", object) is None:
            return
        reader = reader.read_group("fit")
        channels = Channels().with_state(reader.read_group("channels"))
        model = self._create_model(channels)
        model.load_state(reader.read_group("model"))
        self._fit = _Fitted(
            channels,
            model,
            reader.read_int("n_windows", _MIN_WINDOWS),
            reader.read_array("recent", np.float64, (None, len(channels.names))),
            reader.read_array("normal_scores", np.float64, (None,)),
            reader.read_int("spacing", 1, MAX_SAMPLES),
            reader.read_float("threshold"),
        )
