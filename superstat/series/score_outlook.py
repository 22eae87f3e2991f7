"""The future of a β that wanders."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import jax
import numpy as np
from scipy import special

from superstat.arguments import interval_quantiles
from superstat.series import score_filter
from superstat.series.emissions import Observations
from superstat.series.family import BATCH, batches
from superstat.series.outlook import Followed, Outlook, Risk, number_of_paths
from superstat.series.quantiles import Quantiles
from superstat.series.score_filter import Hidden, State
from superstat.series.score_model import ScoreModel
from superstat.series.scores import ScoreProcess

_FAR = np.linspace(-10, 10, 801)  # A trapezoid rule for a normal score, which reaches rare events.
_FAR_WEIGHTS = special.softmax(-(_FAR**2) / 2)
_FEWEST_NODES, _MOST_NODES = 15, 400
_TAIL_NODES, _TILTED_STEPS = 2000, 12


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoreOutlook(Outlook):
    """The fields of a `ScoreProcess`, of `Quantiles`, and of the `State` at the coming step."""

    decay: np.ndarray
    drive: np.ndarray
    noise: np.ndarray
    white: np.ndarray
    terms: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray

    @classmethod
    def of(cls, model: ScoreModel, points: np.ndarray) -> "ScoreOutlook":
        observations, parts = model.observations, []
        for hidden, _ in map(model.hidden, batches(points)):
            state = score_filter.log_likelihood(hidden, observations.pieces)[1]
            parts.append((hidden.process, hidden.quantiles, state))
        process, quantiles, state = jax.tree.map(lambda *x: np.concatenate(x, axis=-1), *parts)
        dynamics = model.plain.dynamics(model.split(points)[0])._replace(T=process.time_scale)
        return cls(
            terms=quantiles.shifted(observations.log_beta_unit).terms,
            **process._asdict() | state._asdict() | observations.at_end(dynamics),
        )

    @property
    def process(self) -> ScoreProcess:
        return ScoreProcess(self.decay, self.drive, self.noise, self.white)

    def log_beta(self, scores: np.ndarray, draws: slice = slice(None)) -> np.ndarray:
        """`scores` ends with the axes (draw, node)."""
        return Quantiles(self.terms[:, draws, None])(scores).clip(-600, 600)

    def coming(self) -> tuple[np.ndarray, np.ndarray]:
        width = np.sqrt(self.covariance.sum(axis=(0, 1)) + self.white)
        scores = self.mean.sum(axis=0)[:, None] + width[:, None] * _FAR
        return np.exp(self.log_beta(scores)), _FAR_WEIGHTS[None]

    def paths(self, steps: int, risk: Risk, rng: np.random.Generator) -> "_ScorePaths":
        return _ScorePaths(self, steps, risk, rng)

    def chances(
        self, tail: Callable[[float, np.ndarray], np.ndarray], factors: np.ndarray, seed: int
    ) -> np.ndarray:
        """One step is exact, and more are simulated."""
        if len(factors) == 1:
            beta, weights = self.coming()
            return np.sum(weights * tail(factors[0], beta), axis=1)
        ends = self.log_beta(np.array([[-8.0, 8.0]]))
        nodes = np.linspace(ends.min(), ends.max(), _TAIL_NODES)

        def tabled(factor: float) -> Risk:
            logs = np.log(np.maximum(tail(factor, np.exp(nodes)), 1e-300))
            return lambda beta: np.exp(np.interp(np.log(beta), nodes, logs))

        risk, known = tabled(factors[0]), factors[0]
        paths = self.paths(len(factors), risk, np.random.default_rng(seed))
        total = np.zeros(paths.favour.shape)
        for factor in factors:
            risk, known = risk if factor == known else tabled(factor), factor
            total += (1 - total) * risk(paths.advance(0.0))
        return np.average(total, axis=1, weights=1 / paths.favour)

    def simulate(self, draw: int, innovations: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        scores = self.process.take(draw).simulate(innovations, rng)
        return np.exp(self.log_beta(scores[None], slice(draw, draw + 1))[0])

    def follow(self, observations: Observations, is_new: bool) -> Iterator[Followed]:
        few, ends = slice(BATCH), special.ndtri(interval_quantiles(0.95))
        process, log_beta = self.process.take(few), partial(self.log_beta, draws=few)
        emission = observations.emission(np.zeros((1, 1)), self.local.take(few))
        hidden = Hidden(emission, process, Quantiles(self.terms[:, few]))
        now = State(self.mean[..., few], self.covariance[..., few])
        start = State.steady(process) if is_new else now
        for part in score_filter.filtered(hidden, observations.pieces, start):
            mean, width = part.mean[..., None], np.sqrt(part.variance)[..., None]
            after = mean + part.shift[..., None] + np.sqrt(part.new_variance)[..., None] * ends
            # Large counts fix β finely, so their cdf is nearly a step in it.
            sharpness = np.sqrt(np.median(part.variance / part.new_variance))
            nodes = np.linspace(-5, 5, int(np.clip(15 * sharpness, _FEWEST_NODES, _MOST_NODES)))
            yield Followed(
                part.log_probability,
                log_beta(mean + width * nodes),
                special.softmax(-(nodes**2) / 2),
                log_beta(mean + width * ends),
                log_beta(after),
            )


class _ScorePaths:
    """A score is its mean, the answer to feedback, and a normal part. Only that part is tilted.

    A tilt at one step moves every other by its covariance with that one.
    """

    def __init__(
        self, outlook: ScoreOutlook, steps: int, risk: Risk, rng: np.random.Generator
    ) -> None:
        self._outlook, self._rng, self._step = outlook, rng, 0
        decay, shape = outlook.decay, (len(outlook.T), number_of_paths(steps))
        covariance, self._covariances = outlook.covariance, np.empty((steps, *decay.shape))
        for step in range(steps):
            self._covariances[step] = covariance.sum(axis=0)
            covariance = decay[:, None] * decay * covariance
            covariance += np.eye(len(decay))[..., None] * outlook.noise
        self._widths = np.sqrt(self._covariances.sum(axis=1) + outlook.white)
        anchors = np.unique(np.geomspace(1, steps, _TILTED_STEPS).astype(int) - 1)
        tilts = np.array([self._riskiest(step, risk) for step in anchors])
        self._tilts = tilts[np.searchsorted(anchors, np.arange(steps), "right") - 1]

        self._tilted, draws = rng.integers(steps, size=shape), np.arange(shape[0])[:, None]
        size = self._tilts[self._tilted, draws] / self._widths[self._tilted, draws]
        self._size = np.where(rng.random(shape) < 0.5, size, 0.0)
        self._at_tilt = np.moveaxis(self._covariances[self._tilted, :, draws], -1, 0)
        sizes, axes = np.linalg.eigh(np.moveaxis(outlook.covariance, -1, 0))
        normals = rng.normal(size=(shape[0], len(decay), shape[1]))
        self._normal = (axes @ (np.sqrt(sizes.clip(0))[..., None] * normals)).swapaxes(0, 1)
        self._driven, self.favour = outlook.mean[..., None], np.full(shape, 0.5)

    def _riskiest(self, step: int, risk: Risk) -> np.ndarray:
        """The mean of the normal part, in its widths, given an extreme value at that step."""
        outlook = self._outlook
        mean = np.sum(outlook.mean * outlook.decay**step, axis=0)[:, None]
        beta = np.exp(outlook.log_beta(mean + self._widths[step, :, None] * _FAR))
        weights = _FAR_WEIGHTS * (risk(beta) + 1e-250)
        return weights @ _FAR / weights.sum(axis=1)

    def advance(self, innovations: np.ndarray | float) -> np.ndarray:
        outlook, step, normal = self._outlook, self._step, self._rng.normal
        decay, drive, noise, white = (each[..., None] for each in outlook.process)
        if step:
            self._normal = decay * self._normal + np.sqrt(noise) * normal(size=self._normal.shape)
            self._driven = decay * self._driven + drive * innovations
        earlier = np.where(step < self._tilted, self._covariances[step, ..., None], self._at_tilt)
        apart = abs(step - self._tilted)
        shift = self._size * (np.sum(earlier * decay**apart, axis=0) + white * (apart == 0))
        score = self._normal.sum(axis=0) + np.sqrt(white) * normal(size=shift.shape) + shift
        tilt, width = self._tilts[step, :, None], self._widths[step, :, None]
        self.favour += 0.5 / len(self._tilts) * np.exp(tilt * score / width - tilt**2 / 2)
        self._step += 1
        return np.exp(outlook.log_beta(score + self._driven.sum(axis=0)))
