"""R-hat of the latent sites that a run does not keep, from running sums.

The sites that are kept can look converged while the rest of the model is not.
"""

import jax
import numpy as np

from superstat.mcmc.metric import Whitening
from superstat.sampling.diagnostics import MAX_R_HAT
from superstat.sampling.run import Job


class Watch:
    """Sums of the unconstrained coordinates and their squares, over each half of each chain."""

    def __init__(self, job: Job, draws: int, whitening: Whitening) -> None:
        self._job, self._half = job, draws // 2
        self._factor = np.asarray(jax.device_get(whitening.factor), float)
        self._origin = np.zeros((job.target.layout.size, job.chains))
        self._sums = np.zeros((2, 2, *self._origin.shape))  # (power, half, dimension, chain)

    def receive(self, chains: slice, first: int, positions: np.ndarray) -> None:
        with np.errstate(all="ignore"):  # An improper target overflows.
            # R-hat is free of shifts and scales, so only a dense factor matters.
            values = self._factor @ positions if self._factor.ndim == 2 else positions
            if first == 0:  # Sums about a chain's own start lose no digits.
                self._origin[:, chains] = values[0]
            values = values - self._origin[:, chains]
            for half in range(2):
                ends = np.maximum(np.array([half, half + 1]) * self._half - first, 0)
                part = values[slice(*ends)]
                self._sums[0, half, :, chains] += part.sum(axis=0)
                self._sums[1, half, :, chains] += np.einsum("dic,dic->ic", part, part)

    def _r_hat(self) -> np.ndarray:
        means, squares = self._sums / self._half
        within = (squares - means**2).mean(axis=(0, 2))
        means = np.moveaxis(means + self._origin, 0, -1).reshape(len(within), -1)
        if self._job.superchains is None:
            return np.sqrt((1 + means.var(axis=1, ddof=1) / within) * (1 - 1 / self._half))
        means = means.reshape(len(within), self._job.superchains, -1)
        within = within + means.var(axis=2).mean(axis=1)
        return np.sqrt(1 + means.mean(axis=2).var(axis=1, ddof=1) / within)

    def problems(self) -> list[str]:
        if self._half < 4:  # The diagnostics of the kept sites say that this is too few.
            return []
        target = self._job.target
        with np.errstate(all="ignore"):
            r_hats = target.layout.split(np.nan_to_num(self._r_hat(), nan=np.inf))
        worst = {name: float(r_hats[name].max(initial=1.0)) for name in target.dropped}
        name = max(worst, key=worst.__getitem__)
        problem = (
            f"The chains disagree: R-hat is {worst[name]:.3f} for the site {name!r}, which was not "
            f"kept, above {MAX_R_HAT}. Ask for more draws and warmup, or keep it to see why."
        )
        return [problem] if worst[name] > MAX_R_HAT else []
