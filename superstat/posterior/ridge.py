"""Coordinates in which a posterior of a few parameters is nearly a standard normal law.

Few values, a cut far in the tail, or no mixing at all leave a posterior that is a long, bent ridge
of changing width, which no simple proposal can follow. The first coordinate here runs along that
ridge, by the share of the mass that lies behind, and the others run across it, in units of its
width. Any such map is exact, as its Jacobian is known; a good one is also quick.
"""

from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple, Self

import numpy as np
import scipy  # It loads interpolate only when that is used.
from scipy import special
from scipy.linalg import null_space

from superstat.posterior.mode import Laplace, LogDensity, NewtonSettings, derivatives

WIDEST = 5.0  # The standard deviation in a direction without curvature.
_DEPTH = 14.0  # Nats down from the top, at which the ridge ends.
_MOST_STEPS = 80
_RADIUS = 3.5
_ACROSS = NewtonSettings(step=0.5, is_central=True)  # In units of the width.


class _Section(NamedTuple):
    """The best point at one place along the ridge, and the shape of the posterior across it."""

    along: float
    across: np.ndarray
    factor: np.ndarray  # Lower triangular.
    log_mass: float


class Mapped(NamedTuple):
    positions: np.ndarray
    log_volumes: np.ndarray


@dataclass(frozen=True)
class Straight:
    """Laplace's approximation."""

    centre: np.ndarray
    factor: np.ndarray

    def __call__(self, z: np.ndarray) -> Mapped:
        return Mapped(self.centre + z @ self.factor.T, np.zeros(len(z)))


@dataclass(frozen=True)
class Ridge:
    origin: np.ndarray
    basis: np.ndarray  # Its first column leads along, and the others across.
    along: "scipy.interpolate.PPoly"  # Of the first coordinate.
    # Of `along`: the place across, then the factor with its diagonal in logarithms.
    shape: "scipy.interpolate.PPoly"

    @classmethod
    def through(cls, origin: np.ndarray, basis: np.ndarray, sections: list[_Section]) -> Self:
        along, log_mass = np.array([(one.along, one.log_mass) for one in sections]).T
        log_mass = np.maximum(log_mass - log_mass.max(), -4 * _DEPTH)
        mass, rises = np.exp(log_mass), np.diff(log_mass)
        parts = np.diff(along) * mass[:-1] * special.exprel(rises)
        ends = mass[[0, -1]] * np.diff(along)[[0, -1]] / np.maximum(abs(rises[[0, -1]]), 1)
        behind, ahead = np.cumsum([ends[0], *parts]), np.cumsum([ends[1], *parts[::-1]])[::-1]
        z = np.sign(ahead - behind) * special.ndtri(np.minimum(behind, ahead) / (behind + ahead))
        z = np.maximum.accumulate(z) + 1e-6 * np.arange(len(z))
        factors = np.array([one.factor for one in sections])
        diagonals = np.einsum("nii->ni", factors)
        np.log(diagonals, out=diagonals)
        rows = np.hstack([[one.across for one in sections], factors.reshape(len(z), -1)])
        straight_on = np.arange(len(rows[0])) < len(origin) - 1
        return cls(
            origin,
            basis,
            _continued(scipy.interpolate.PchipInterpolator(*_with_ends(z, along)), np.array(True)),
            _continued(scipy.interpolate.CubicSpline(along, rows, bc_type="natural"), straight_on),
        )

    def __call__(self, z: np.ndarray) -> Mapped:
        count, rest = len(z), z.shape[1] - 1
        along, speed = self.along(z[:, 0]), self.along(z[:, 0], 1)
        shape = self.shape(along)
        factor = shape[:, rest:].reshape(count, rest, rest).copy()
        logs = np.einsum("nii->ni", factor)
        volumes = np.log(speed) + logs.sum(axis=1)
        np.exp(logs, out=logs)  # A view, so the factor's diagonal changes.
        across = shape[:, :rest] + np.einsum("nij,nj->ni", factor, z[:, 1:])
        return Mapped(self.origin + np.column_stack([along, across]) @ self.basis.T, volumes)

    def outline(self) -> np.ndarray:
        """Positions along the ridge, and to either side of it in turn."""
        turns, size = np.arange(16), len(self.origin)
        z = np.zeros((len(turns), size))
        z[:, 0] = np.linspace(-4.5, 4.5, len(z))
        z[turns, 1 + turns // 2 % (size - 1)] = 2.5 * (-1) ** turns
        return self(z).positions


Coordinates = Straight | Ridge


def jacobian(coordinates: Coordinates, z: np.ndarray) -> np.ndarray:
    """(position, coordinate), at one point."""
    steps = 1e-3 * np.eye(len(z))
    ahead, behind = np.split(coordinates(np.vstack([z + steps, z - steps])).positions, 2)
    return (ahead - behind).T / 2e-3


def _with_ends(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With one more point on the line of each end, so that no interpolant flattens there."""
    x, y = (np.concatenate([2 * a[:1] - a[1:2], a, 2 * a[-1:] - a[-2:-1]]) for a in (x, y))
    return x, y


def _continued(
    curve: "scipy.interpolate.PPoly", straight_on: np.ndarray
) -> "scipy.interpolate.PPoly":
    """Beyond its ends, the curve goes straight on, or else keeps its last value."""
    ends = curve.x[[0, -1]]
    pieces = np.zeros((4, 2, *curve.c.shape[2:]))
    pieces[2] = curve(ends, 1) * straight_on
    pieces[3] = curve(ends)
    pieces[3, 0] -= pieces[2, 0]
    coefficients = np.concatenate([pieces[:, :1], curve.c, pieces[:, 1:]], axis=1)
    return scipy.interpolate.PPoly(coefficients, [ends[0] - 1, *curve.x, ends[1] + 1])


def is_nearly_normal(density: LogDensity, fit: Laplace) -> bool:
    size = len(fit.mode)
    if size == 1:
        return True
    heights = density(fit.mode + _probes(size) @ fit.factor.T)
    return bool(abs((heights[0] - heights[1:]) / (_RADIUS**2 / 2) - 1).max() < 0.5)


@cache
def _probes(size: int) -> np.ndarray:
    sums = np.tri(size)[1:]
    directions = np.vstack([np.eye(size), sums * (-1) ** np.arange(size), sums])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return _RADIUS * np.vstack([np.zeros(size), directions, -directions])


def find_ridge(density: LogDensity, fit: Laplace) -> Ridge | None:
    basis = _basis(fit.factor @ fit.factor.T)
    sections = _trace(density, fit, basis)
    return Ridge.through(fit.mode, basis, sections) if len(sections) >= 5 else None


def _basis(covariance: np.ndarray) -> np.ndarray:
    """Progress along the ridge is a sum of the parameters that change along it.

    So it goes on growing where a ridge turns from one parameter's axis to another's.
    """
    spreads = np.sqrt(np.diag(covariance))
    widest = spreads.argmax()
    progress = np.clip(covariance[widest] / (spreads * spreads[widest]) / 0.3, -1, 1)
    along = covariance @ progress / np.sqrt(progress @ covariance @ progress)
    return np.column_stack([along, null_space(progress[None])])


def _trace(density: LogDensity, fit: Laplace, basis: np.ndarray) -> list[_Section]:
    """Steps from the mode in both directions, as long as the next section stays predictable."""
    inner = np.linalg.solve(basis, fit.factor)[1:]
    guess = np.linalg.cholesky(inner @ inner.T)
    first = _section(density, fit.mode, basis, 0.0, np.zeros(len(inner)), guess)
    if first is None:
        return []
    sections, top = [first], first.log_mass
    for step in (-0.5, 0.5):
        last, heading = first, np.zeros(len(inner))
        for _ in range(_MOST_STEPS):
            predicted = last.across + step * heading
            found = _section(density, fit.mode, basis, last.along + step, predicted, last.factor)
            surprise = np.inf
            if found:
                miss = np.linalg.norm(np.linalg.solve(found.factor, found.across - predicted))
                widening = abs(np.log(np.diag(found.factor) / np.diag(last.factor))).max()
                fall = abs(found.log_mass - last.log_mass) / (1 + 0.4 * (top - last.log_mass))
                surprise = max(miss / 4, widening / 0.6, fall)
            if found and (surprise < 1 or abs(step) < 0.02):
                heading, last = (found.across - last.across) / step, found
                sections.append(found)
                top = max(top, found.log_mass)
            if last.log_mass < top - _DEPTH or (found is None and abs(step) < 0.02):
                break
            step *= np.clip(0.7 / max(surprise, 1e-3), 0.3, 1.6)
    return sorted(sections, key=lambda one: one.along)


def _section(
    density: LogDensity,
    origin: np.ndarray,
    basis: np.ndarray,
    along: float,
    across: np.ndarray,
    factor: np.ndarray,
) -> _Section | None:
    """Newton's method, from a good guess of the place and of the width."""
    origin_across = np.zeros(len(across))
    for _ in range(6):
        sideways, centre = basis[:, 1:] @ factor, origin + basis @ [along, *across]
        found = derivatives(partial(_moved, density, centre, sideways), origin_across, _ACROSS)
        if found.value == np.inf:
            return None
        curvatures, directions = np.linalg.eigh(found.hessian)
        least = np.sum((factor @ directions) ** 2, axis=0) / WIDEST**2
        root = directions / np.sqrt(np.maximum(abs(curvatures), least))
        move = -found.gradient @ root
        across = across + factor @ root @ move * (6 / np.maximum(np.linalg.norm(move), 6))
        factor = np.linalg.cholesky(factor @ root @ (factor @ root).T)
        if move @ move < 0.2:
            log_mass = -found.value + move @ move / 2 + np.log(np.diag(factor)).sum()
            return _Section(along, across, factor, float(log_mass))
    return None


def _moved(density: LogDensity, centre: np.ndarray, axes: np.ndarray, by: np.ndarray) -> np.ndarray:
    return density(centre + by @ axes.T)
