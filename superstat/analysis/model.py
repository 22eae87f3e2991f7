"""A family under a local law, traced once into programs that serve any data.

A position holds a number for each parameter: unconstrained, 0 at the start of the search for the
mode, and free of units.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import distributions as dist
from numpyro import validation_enabled
from numpyro.distributions import biject_to, constraints

from superstat.analysis.families import Family, Peak, Scales, loc_prior
from superstat.errors import InputError
from superstat.laws.local import Gaussian, LocalLaw
from superstat.laws.marginal import Superstatistics
from superstat.mcmc.driver import Compiled, Driver
from superstat.program import Program

LANES = 8  # Positions that a program takes at once, and chains.
BLOCK = 48  # Points that it takes for each.
_MANY = 256
_WIDE = 128  # Lanes of the program without gradients.


class _Traced(NamedTuple):
    """The programs take the constants, a position and a block of points."""

    densities: Program  # To the log densities, and the log prior of the position.
    parameters: Program  # To the same log prior, and the parameters.
    constants: list


class Programs:
    """What the models of one call share, whatever their data.

    `for_many` fits, work that needs no gradients gets a wide program. One fit would not repay it.
    """

    def __init__(self, for_many: bool = False) -> None:
        self.for_many, self._known = for_many, dict[Any, Any]()

    def __reduce__(self) -> Any:
        return Programs, ()

    def shared(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]


def _without_gradients(densities: Program, constants: list, lanes: Array) -> Array:
    def one(lane: Array) -> Array:
        return jnp.hstack(densities(*constants, lane[:-BLOCK], lane[-BLOCK:]))[None]

    return jax.vmap(one)(lanes)


def _with_gradients(densities: Program, constants: list, lanes: Array) -> Array:
    """From (lane, position and points) to (lane, 1 + parameter, point), with the prior last."""

    def one(lane: Array) -> Array:
        def logs(position: Array) -> Array:
            return jnp.hstack(densities(*constants, position, lane[-BLOCK:]))

        values, push = jax.linearize(logs, lane[:-BLOCK])
        return jnp.vstack([values, jax.vmap(push)(jnp.eye(len(lane) - BLOCK))])

    return jax.vmap(one)(lanes)


def _parameters(program: Program, constants: list, positions: Array) -> Array:
    return jax.vmap(lambda at: jnp.hstack(program(*constants, at, jnp.zeros(BLOCK))))(positions)


def cpu_driver(constants: Any = ()) -> Driver:
    """The work comes in pieces far too small for an accelerator."""
    return Driver(jax.local_devices(backend="cpu")[0], constants, 1.0, lambda *_: None)


def _padded(array: np.ndarray, multiple: int) -> np.ndarray:
    """In parts of that length along a new first axis, filled up with copies of the first entry."""
    if len(array) % multiple:
        array = np.concatenate([array, np.repeat(array[:1], -len(array) % multiple, axis=0)])
    return array.reshape(-1, multiple, *array.shape[1:])


@dataclass(frozen=True)
class Model:
    """Use it, and make it, where JAX works in float64.

    Attributes:
        free_loc: Whether the local law's `loc` is a parameter.
        chosen: Priors that replace the family's.
        peak: From where the stretched rival measures, unless `loc` is free.
        direct: Whether a position is the parameters themselves, which needs no priors.
    """

    family: Family
    local: LocalLaw
    scales: Scales
    free_loc: bool
    peak: Peak
    chosen: Mapping[str, dist.Distribution]
    direct: bool = False
    programs: Programs = field(default_factory=Programs)

    def __getstate__(self) -> dict[str, Any]:
        """Without the programs, which are made again when they are needed."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def priors(self, scales: Scales) -> dict[str, dist.Distribution]:
        defaults = self.family.priors_for(scales)
        return defaults | ({"loc": loc_prior(scales)} if self.free_loc else {}) | dict(self.chosen)

    @cached_property
    def _key(self) -> tuple:
        """Equal for models of one call that differ only in their data."""
        local = self.local
        law = type(local), *((name, float(getattr(local, name))) for name in local.arrays)
        return self.family.name, law, repr(local), self.free_loc, self.direct, *self.chosen

    @cached_property
    def names(self) -> list[str]:
        return self.programs.shared(("names", self._key), self._find_names)

    def _find_names(self) -> list[str]:
        names: list[str] = []
        with validation_enabled(False):
            jax.eval_shape(lambda scales: names.extend(self.priors(scales)), self.scales)
        return names

    @property
    def size(self) -> int:
        return len(self.names)

    def _at(self, scales: Scales, peak: Peak, position: Array, points: Array) -> list[Array]:
        starts = self.family.start(scales) if self.family.start else {}
        total, parameters = jnp.zeros(()), {}
        for i, (name, prior) in enumerate(self.priors(scales).items()):
            start = scales.centre if name == "loc" and self.free_loc else starts.get(name)
            unit = scales.spread if name == "loc" and prior.support is constraints.real else 1.0
            transform = biject_to(prior.support)
            free = _free_start(prior, start) + unit * position[i]
            parameters[name] = value = transform(free)
            total += prior.log_prob(value) + transform.log_abs_det_jacobian(free, value)
        if self.direct:
            total, parameters = jnp.zeros(()), dict(zip(parameters, position, strict=True))
        values = jnp.stack(list(parameters.values()))
        local, own = self._split(parameters)
        peak = peak._replace(place=parameters["loc"]) if self.free_loc else peak
        return [self.family.log_density(local, points, peak, **own), total, values]

    def _split(self, parameters: Mapping[str, Any]) -> tuple[LocalLaw, dict[str, Any]]:
        """The local law, with its `loc` if that is free, and the family's own parameters."""
        own = dict(parameters)
        return Gaussian(own.pop("loc")) if self.free_loc else self.local, own

    def law(self, parameters: Mapping[str, Any]) -> Superstatistics:
        local, own = self._split(parameters)
        return Superstatistics(local, self.family.mixing(**own))

    @cached_property
    def _traced(self) -> _Traced:
        traced = self.programs.shared(("traced", self._key), self._trace)
        arguments = [np.array(value, float) for value in (*self.scales, *self.peak)]
        return traced._replace(constants=[*traced.constants, *arguments])

    def _trace(self) -> _Traced:
        # What depends on the data is an argument, so that other data give an equal program.
        arguments = jax.tree.map(np.float64, (self.scales, self.peak))
        try:
            with validation_enabled(False):
                traced = jax.make_jaxpr(self._at)(*arguments, np.zeros(self.size), np.zeros(BLOCK))
        except TypeError as error:
            raise InputError(
                f"The family {self.family.name!r} needs a JAX function that takes the parameters "
                f"named in its priors, and returns a mixing law. Calling it gave: {error}"
            ) from error
        constants = [np.array(array) for array in traced.consts]
        programs = Program(traced, [True, True, False]), Program(traced, [False, True, True])
        return _Traced(*programs, constants)

    @cached_property
    def compiled(self) -> tuple[Compiled, Compiled, list]:
        """Asking for it sets XLA to work, in the background."""
        densities, parameters, constants = self._traced
        driver, size = cpu_driver(constants), self.size
        return (
            driver.compile(_with_gradients, densities, constants, np.zeros((LANES, size + BLOCK))),
            driver.compile(_parameters, parameters, constants, np.zeros((_MANY, size))),
            driver.constants,
        )

    @cached_property
    def _wide(self) -> Compiled:
        densities, _, constants = self._traced
        lanes = np.zeros((_WIDE, self.size + BLOCK))
        return self.programs.shared(
            ("wide", self._key),
            lambda: cpu_driver().compile(_without_gradients, densities, constants, lanes),
        )

    def evaluate(
        self, positions: np.ndarray, points: np.ndarray, gradients: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Log densities (position, 1 + parameter, point), and log priors (position, 1 + parameter).

        With `gradients`, each is followed by its own. The points may have a row for each position.
        """
        (count, size), length = positions.shape, points.shape[-1]
        blocks = _padded(np.atleast_2d(points).T, BLOCK).transpose(2, 0, 1)
        # Every lane of every call gets one pair of a position and a block.
        pairs = np.empty((count, blocks.shape[1], size + BLOCK))
        pairs[..., :size], pairs[..., size:] = positions[:, None], blocks
        pairs = pairs.reshape(-1, size + BLOCK)
        is_wide = self.programs.for_many and not gradients and len(pairs) > 2 * LANES
        run, constants = (self._wide if is_wide else self.compiled[0]).ready(), self.compiled[2]
        parts = [run(constants, lanes) for lanes in _padded(pairs, _WIDE if is_wide else LANES)]
        rows = 1 + size * gradients
        whole = np.concatenate([np.asarray(part)[:, :rows] for part in parts])[: len(pairs)]
        whole = whole.reshape(count, -1, rows, BLOCK + 1).swapaxes(1, 2)
        return whole[..., :-1].reshape(count, rows, -1)[..., :length], whole[:, :, 0, -1]

    def _table(self, positions: np.ndarray) -> np.ndarray:
        _, run, constants = self.compiled
        parts = [run(constants, part) for part in _padded(positions, _MANY)]
        return np.concatenate(parts)[: len(positions)].T

    def log_priors(self, positions: np.ndarray) -> np.ndarray:
        return self._table(positions)[0]

    def parameters(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self.names, self._table(positions)[1:], strict=True))

    @property
    def has_inner_peak(self) -> bool:
        return isinstance(self.local, Gaussian)

    def peaks(self, positions: np.ndarray) -> np.ndarray:
        if self.free_loc:
            return self.parameters(positions)["loc"]
        return np.full(len(positions), self.peak.place)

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
