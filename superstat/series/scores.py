"""A β that wanders: its normal score is a sum of AR(1) terms, and a term without memory.

β = F⁻¹(Φ(z)) has the mixing law F whatever the dynamics of z, so q keeps its meaning.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import signal

_LONGEST = 1e12  # At which a decay still differs from 1.


class ScoreProcess(NamedTuple):
    """zₖ ← decay·zₖ + drive·ε + √noise·η, where ε is the last value's standardised innovation.

    Arrays have the axes (term, model). `white` is the variance without memory, by model.
    """

    decay: np.ndarray
    drive: np.ndarray
    noise: np.ndarray
    white: np.ndarray

    @classmethod
    def of(cls, T: np.ndarray, shares: np.ndarray, feedback: np.ndarray) -> Self:
        """What `shares` leave of 1 has no memory. `feedback` correlates a term's noise with ε."""
        decay, total = 1 - 1 / T.clip(max=_LONGEST) + 0 * shares, shares.sum(axis=0)
        fresh = shares * (1 - decay**2)
        plain = cls(decay, feedback * fresh**0.5, (1 - feedback**2) * fresh, 1 - total)
        # Terms that share ε are correlated, and the score must keep a variance of 1.
        scale = total / plain.covariance.sum(axis=(0, 1))
        return cls(decay, plain.drive * scale**0.5, plain.noise * scale, plain.white.clip(0))

    @property
    def covariance(self) -> np.ndarray:
        """(term, term, model), in the steady state."""
        own = np.eye(len(self.decay))[..., None] * self.noise
        return (self.drive[:, None] * self.drive + own) / (1 - self.decay[:, None] * self.decay)

    @property
    def shares(self) -> np.ndarray:
        """The score's correlation after k steps is the sum of these, times decayᵏ."""
        return self.covariance.sum(axis=0)

    @property
    def time_scale(self) -> np.ndarray:
        """The T of the single term whose correlation falls to 1/e at the same lag."""
        xp = self.decay.__array_namespace__()
        shares, low, high = self.shares, -5.0 + 0 * self.white, 30.0 + 0 * self.white
        for _ in range(40):
            middle = (low + high) / 2
            is_above = xp.sum(shares * self.decay ** xp.exp(middle), axis=0) > np.exp(-1)
            low, high = xp.where(is_above, middle, low), xp.where(is_above, high, middle)
        return -1 / xp.expm1(-xp.exp(-low))

    @property
    def feedback(self) -> np.ndarray:
        """The correlation of ε with the next change in the score."""
        drive = self.drive.sum(axis=0)
        return drive / (drive**2 + self.noise.sum(axis=0)) ** 0.5

    def take(self, models: np.ndarray | slice | int) -> Self:
        return type(self)(*(each[..., models] for each in self))

    def simulate(self, innovations: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The scores of one model, from a steady start."""
        length, covariance = len(innovations), self.take(np.newaxis).covariance[..., 0]  # type: ignore[arg-type]
        first = rng.multivariate_normal(np.zeros(len(covariance)), covariance)
        scores = np.sqrt(self.white) * rng.normal(size=length)
        for decay, drive, noise, start in zip(*self[:3], first, strict=True):
            kicks = drive * innovations[:-1] + np.sqrt(noise) * rng.normal(size=length - 1)
            scores += signal.lfilter([1.0], [1.0, -decay], np.append(start, kicks))
        return scores
