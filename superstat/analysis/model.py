"""A family under a local law, traced once into programs that serve any data.

A position holds a number for each parameter: unconstrained, 0 at the start of the search for the
mode, and free of units.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import distributions as dist
from numpyro import validation_enabled
from numpyro.distributions import biject_to, constraints

from superstat.analysis.families import Family, Scales, loc_prior
from superstat.errors import InputError
from superstat.laws.local import Gaussian, LocalLaw
from superstat.laws.marginal import Superstatistics
from superstat.laws.numerics.compiling import compiled, program_for
from superstat.program import Program

LANES = 8  # Positions that a program takes at once, and chains.
BLOCK = 32  # Points that it takes for each.
_MANY = 256


class Programs(NamedTuple):
    density: Program  # (*constants, position, points) to [log densities]
    prior: Program  # (*constants, position, points) to [log prior, parameters]


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Static:
    program: Program


def log_densities(
    program: Program, constants: list, position: Array, points: Array
) -> tuple[Array, Array]:
    """At one position: the log densities (point,), and their gradients (parameter, point)."""
    values, push = jax.linearize(lambda at: program(*constants, at, points)[0], position)
    return values, jax.vmap(push)(jnp.eye(len(position)))


def log_prior(program: Program, constants: list, position: Array) -> tuple[Array, Array]:
    """With the Jacobian of the position's coordinates; and the parameters."""
    value, parameters = program(*constants, position, jnp.zeros(BLOCK))
    return value, parameters


def _on_lanes(density: _Static, constants: list, positions: Array, points: Array) -> Array:
    values, slopes = jax.vmap(partial(log_densities, density.program, constants))(positions, points)
    return jnp.concatenate([values[:, None], slopes], axis=1)


@compiled
def _priors(prior: _Static, constants: list, positions: Array) -> Array:
    both = jax.value_and_grad(partial(log_prior, prior.program, constants), has_aux=True)
    (values, parameters), slopes = jax.vmap(both)(positions)
    return jnp.concatenate([values[:, None], slopes, parameters], axis=1)


def _padded(array: np.ndarray, multiple: int) -> np.ndarray:
    """In parts of that length along a new first axis, filled up with copies of the first entry."""
    filled = np.concatenate([array, np.repeat(array[:1], -len(array) % multiple, axis=0)])
    return filled.reshape(-1, multiple, *array.shape[1:])


@dataclass(frozen=True)
class Model:
    """Use it, and make it, where JAX works in float64.

    Attributes:
        free_loc: Whether the local law's `loc` is a parameter.
        chosen: Priors that replace the family's.
        origin: From where the stretched rival measures, unless `loc` is free.
    """

    family: Family
    local: LocalLaw
    scales: Scales
    free_loc: bool
    origin: float
    chosen: Mapping[str, dist.Distribution]

    def priors(self, scales: Scales) -> dict[str, dist.Distribution]:
        defaults = self.family.priors_for(scales)
        return defaults | ({"loc": loc_prior(scales)} if self.free_loc else {}) | dict(self.chosen)

    @property
    def names(self) -> list[str]:
        return self._traced[2]

    @property
    def size(self) -> int:
        return len(self.names)

    @property
    def programs(self) -> Programs:
        return self._traced[0]

    @property
    def constants(self) -> list:
        return self._traced[1]

    def _at(self, names: list[str], scales: Scales, origin: Array, *arrays: Array) -> list[Array]:
        position, points = arrays
        starts = self.family.start(scales) if self.family.start else {}
        total, parameters = 0.0, {}
        for i, (name, prior) in enumerate(self.priors(scales).items()):
            start = scales.centre if name == "loc" and self.free_loc else starts.get(name)
            unit = scales.spread if name == "loc" and prior.support is constraints.real else 1.0
            transform = biject_to(prior.support)
            free = _free_start(prior, start) + unit * position[i]
            parameters[name] = value = transform(free)
            total += prior.log_prob(value) + transform.log_abs_det_jacobian(free, value)
            names.append(name)
        values = jnp.stack(list(parameters.values()))
        local, own = self._split(parameters)
        origin = parameters["loc"] if self.free_loc else origin
        return [self.family.log_density(local, points, origin, **own), total, values]

    def _split(self, parameters: Mapping[str, Any]) -> tuple[LocalLaw, dict[str, Any]]:
        """The local law, with its `loc` if that is free, and the family's own parameters."""
        own = dict(parameters)
        return Gaussian(own.pop("loc")) if self.free_loc else self.local, own

    def law(self, parameters: Mapping[str, Any]) -> Superstatistics:
        local, own = self._split(parameters)
        return Superstatistics(local, self.family.mixing(**own))

    @cached_property
    def _traced(self) -> tuple[Programs, list, list[str]]:
        # What depends on the data is an argument, so that other data give an equal program.
        arguments = jax.tree.map(np.float64, (self.scales, self.origin))
        names: list[str] = []
        try:
            with validation_enabled(False):
                size = len(jax.eval_shape(lambda s: dict.fromkeys(self.priors(s), 0), arguments[0]))
                trace = jax.make_jaxpr(partial(self._at, names))
                traced = trace(*arguments, np.zeros(size), np.zeros(BLOCK))
        except TypeError as error:
            raise InputError(
                f"The family {self.family.name!r} needs a JAX function that takes the parameters "
                f"named in its priors, and returns a mixing law. Calling it gave: {error}"
            ) from error
        programs = Programs(
            Program(traced, [True, False, False]), Program(traced, [False, True, True])
        )
        constants = [np.array(array) for array in (*traced.consts, *jax.tree.leaves(arguments))]
        return programs, jax.device_put(constants), names

    def evaluate(self, positions: np.ndarray, points: np.ndarray) -> np.ndarray:
        """(position, 1 + parameter, point): each log density, followed by its gradient."""
        count, blocks = len(positions), _padded(points, BLOCK)
        # Every lane of every call gets one pair of a position and a block.
        pairs = _padded(np.arange(count * len(blocks)), LANES)
        at, given = (
            positions[pairs // len(blocks)],
            (_Static(self.programs.density), self.constants),
        )
        run = program_for(_on_lanes, *given, at[0], blocks[pairs[0] % len(blocks)])
        parts = [run(*given, x, blocks[i]) for x, i in zip(at, pairs % len(blocks), strict=True)]
        whole = np.concatenate([np.asarray(part) for part in parts])[: count * len(blocks)]
        whole = whole.reshape(count, len(blocks), -1, BLOCK).swapaxes(1, 2)
        return whole.reshape(count, 1 + self.size, -1)[..., : len(points)]

    def _prior_table(self, positions: np.ndarray) -> np.ndarray:
        static = _Static(self.programs.prior)
        parts = [_priors(static, self.constants, part) for part in _padded(positions, _MANY)]
        return np.concatenate([np.asarray(part) for part in parts])[: len(positions)]

    def log_prior(self, positions: np.ndarray) -> np.ndarray:
        """(position, 1 + parameter): each value, followed by its gradient."""
        return self._prior_table(positions)[:, : 1 + self.size]

    def parameters(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self.names, self._prior_table(positions).T[1 + self.size :], strict=True))

    def derived(self, parameters: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        if self.family.derived:
            power = self.local.power
            own = self._split(parameters)[1]
            return self.family.derived(None if power is None else float(power), **own)
        q_mixing = jax.jit(
            jax.vmap(lambda row: self.law(dict(zip(parameters, row, strict=True))).q_mixing)
        )
        rows = np.column_stack(list(parameters.values()))
        return {
            "q_mixing": np.concatenate([q_mixing(x) for x in _padded(rows, _MANY)])[: len(rows)]
        }


def _free_start(prior: dist.Distribution, start: Any) -> Array:
    """The family's own start where the prior allows it; else the prior's middle, roughly."""
    inverse = biject_to(prior.support).inv
    guesses = [] if start is None else [start]
    with suppress(NotImplementedError):
        guesses.append(prior.mean)
    free = jnp.zeros(())
    for guess in reversed(guesses):
        candidate = inverse(jnp.asarray(guess, float))
        free = jnp.where(jnp.isfinite(candidate) & prior.support(guess), candidate, free)
    return free
