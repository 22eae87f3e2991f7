"""The coordinates in which a family's posterior is sampled and widened."""

from typing import NamedTuple, Self

import numpy as np

from superstat.analysis.mode import Mode


class Warp(NamedTuple):
    """Position = z, but for one parameter: offset + log(softplus(z))/power.

    Near "no mixing" the likelihood is normal in the variance of β, and cut off at 0. In that
    variance's logarithm it would end in a cliff.
    """

    index: int | None
    power: float = 1.0
    offset: float = 0.0

    @classmethod
    def around(cls, mode: Mode) -> tuple[Self, np.ndarray]:
        """Coordinates that suit this posterior, and its mode in them."""
        model, centre = mode.likelihood.model, mode.position.copy()
        width = model.family.width
        if width is None or width.parameter in model.chosen:
            return cls(None), centre
        i = model.names.index(width.parameter)
        relative_error = abs(width.power) * np.linalg.norm(mode.factor[i])
        variance = width.variance(model.parameters(centre[None])[width.parameter][0])
        if relative_error < 0.15 or variance > 1:
            return cls(None), centre
        # In units of its own error, the variance is softplus(z).
        soft = 1 / min(relative_error, 1.5)
        centre[i] = np.log(np.expm1(soft))
        return cls(i, width.power, mode.position[i] - np.log(soft) / width.power), centre

    def __call__(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The position, its slopes in z, and the slopes of their logarithms."""
        position, slopes, bends = z.copy(), np.ones_like(z), np.zeros_like(z)
        if self.index is not None:
            own = np.maximum(z[..., self.index], -500.0)
            soft = np.logaddexp(0.0, own)
            rise = np.exp(own - soft)
            position[..., self.index] = self.offset + np.log(soft) / self.power
            slopes[..., self.index] = rise / soft / self.power
            bends[..., self.index] = 1 - rise - rise / soft
        return position, slopes, bends
