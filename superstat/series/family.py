"""A family with the user's priors, as compiled programs that serve any series."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import validation_enabled
from numpyro.distributions import Distribution, constraints

from superstat import compiling
from superstat.errors import InputError
from superstat.fitting.families import Coordinates, Family, Scales, is_built_in
from superstat.laws.local import Exponential
from superstat.laws.marginal import Superstatistics
from superstat.laws.mixing_parts import check_mixing, levels_of, members, range_of
from superstat.mcmc import xla
from superstat.posterior.priors import constrained, unconstrained_start
from superstat.program import Program
from superstat.series import coordinates

BATCH = 24  # Enough for a Hessian in five dimensions, and small enough for the fastest cache.
NODE_BLOCK = 256
_FIRST_WIDTH_SCORE = -0.7
_ANY_SCALES = Scales(0.0, 0.0, 1.0)

Compiled = Callable[..., list[np.ndarray]]


def batches(points: np.ndarray, size: int = BATCH) -> list[np.ndarray]:
    """The last is filled up with copies."""
    filled = np.pad(points, ((0, -len(points) % size), (0, 0)), "edge")
    return np.split(filled, len(filled) // size)


def parameter_names(family: Family) -> list[str]:
    """Found with nothing compiled."""
    names: list[str] = []
    with validation_enabled(False):
        jax.eval_shape(lambda scales: names.extend(family.priors_for(scales)), _ANY_SCALES)
    return names


def _compiled(
    function: Callable, shapes: list[tuple[int, ...]], name: str | None = None
) -> Compiled:
    """With a `name` it is only this package's code, so that finding it needs no tracing."""
    cpu, examples = compiling.cpu(), [np.zeros(shape) for shape in shapes]

    def trace() -> tuple[Program, list[np.ndarray]]:
        with validation_enabled(False):
            traced = jax.make_jaxpr(function)(*examples)
        program = Program(traced, [True] * len(traced.out_avals), rules=False)
        return program, [np.array(array) for array in traced.consts]

    def lower(program: Program, constants: list[np.ndarray]) -> compiling.Lowering:
        with jax.default_device(cpu):
            lowering = xla.lower(program, (*constants, *examples), heavily_used=False)
        return lowering._replace(facts=constants)

    if name:
        found = compiling.named_executable(name, lambda: lower(*trace()), cpu)
    else:
        program, constants = trace()
        found = compiling.remembered(
            (_compiled, program), lambda: compiling.executable(lower(program, constants), cpu)
        )._replace(facts=constants)
    return lambda *arrays: list(map(np.asarray, found.program.result()(*found.facts, *arrays)))


@dataclass(frozen=True, eq=False)
class CompiledFamily:
    """Use it where JAX works in float64. `chosen` replaces the family's priors, or that of loc."""

    family: Family
    chosen: Mapping[str, Distribution] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.family.name

    @cached_property
    def names(self) -> list[str]:
        return parameter_names(self.family)

    def priors(self, scales: Scales) -> dict[str, Distribution]:
        return {k: self.chosen.get(k, prior) for k, prior in self.family.priors_for(scales).items()}

    @cached_property
    def coordinates(self) -> Coordinates | None:
        """The family's hold only while its priors keep their ranges."""
        defaults = self.family.priors_for(_ANY_SCALES) if self.chosen else {}
        kept = (self.chosen.get(k, own).support == own.support for k, own in defaults.items())
        return self.family.coordinates if all(kept) else None

    def _guess(self, scales: Scales) -> dict[str, float]:
        """The family's start, and else about the medians of the priors."""
        key, priors = jax.random.key(0), self.priors(scales)
        medians = {name: np.median(prior.sample(key, (101,))) for name, prior in priors.items()}
        starts = self.family.start(scales) if self.family.start else {}
        return {name: float(starts.get(name, median)) for name, median in medians.items()}

    def start(self, scales: Scales, log_offset: float) -> list[float]:
        """The family's part of a point from which to search."""
        log_scale = float(scales.log_beta) - log_offset
        first = [_FIRST_WIDTH_SCORE, log_scale] if self.coordinates else []
        if not (rest := self.names[len(first) :]):
            return first
        priors, guess = self.priors(scales), self._guess(scales)
        return first + [float(unconstrained_start(priors[name], guess[name])) for name in rest]

    def require_smooth(self, scales: Scales) -> None:
        """A sum over a grid cannot follow an edge or a single level."""
        if is_built_in(self.family):
            return
        try:
            law = self.family.mixing(**self._guess(scales))
        except TypeError as error:
            raise InputError(f"The priors of {self.name!r} do not suit its law: {error}") from error
        check_mixing(law)
        low, high = range_of(law)
        if any(map(levels_of, members(law))) or low or (high is not None and high < math.inf):
            raise InputError(
                f"fit_series needs a density that is smooth for all β > 0, and that of "
                f"{self.name!r} has edges or levels. For levels, see ss.markov.hidden_states."
            )
        if taken := {"T", "loc", "phi", "tau", "T_over_tau"} & set(self.names):
            raise InputError(
                f"Rename the parameters {sorted(taken)} of {self.name!r}: they are taken."
            )

    @cached_property
    def evaluate(self) -> Compiled:
        """From the scales, a batch of unconstrained points and a block of log β for each: the
        parameters (parameter, point), their log prior, and the log density of log β."""

        def evaluate(scales: Array, points: Array, log_beta: Array) -> tuple[Array, ...]:
            values, log_prior = constrained(self.priors(Scales(*scales)), points.T)
            law = self.family.mixing(**{name: value[:, None] for name, value in values.items()})
            log_density = law.log_prob(jnp.exp(log_beta)) + log_beta
            return jnp.stack(list(values.values())), log_prior, log_density

        shapes = [(len(Scales._fields),), (BATCH, len(self.names)), (BATCH, NODE_BLOCK)]
        is_own = is_built_in(self.family) and not self.chosen
        return _compiled(evaluate, shapes, f"mixing of a series: {self.name}" if is_own else None)

    @cached_property
    def _location(self) -> Compiled:
        prior = self.chosen["loc"]

        def location(scales: Array, free: Array) -> tuple[Array, Array]:
            _, centre, spread = scales
            unit = spread if prior.support is constraints.real else jnp.ones(())
            free = unconstrained_start(prior, centre) + unit * free.T
            values, log_prior = constrained({"loc": prior}, free)
            return (values["loc"] - centre) / spread, log_prior + jnp.log(unit)

        return _compiled(location, [(len(Scales._fields),), (BATCH, 1)])

    def location(self, scales: Scales, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """loc in the filter's units, and the log prior of its coordinate."""
        if "loc" not in self.chosen:
            return coordinates.location(free)
        parts = [self._location(np.array(scales), batch) for batch in batches(free[:, None])]
        loc, log_prior = np.hstack(parts)[:, : len(free)]
        return loc, log_prior

    @cached_property
    def _q_mixing(self) -> Compiled:
        def q_mixing(row: Array) -> Array:
            mixing = self.family.mixing(**dict(zip(self.names, row, strict=True)))
            return Superstatistics(Exponential(), mixing).q_mixing  # Any local law gives the same.

        return _compiled(jax.vmap(q_mixing), [(BATCH, len(self.names))])

    def derived(
        self, power: np.ndarray | float | None, parameters: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        if self.family.derived:
            return self.family.derived(power, **parameters)
        rows = np.column_stack(list(parameters.values()))
        return {
            "q_mixing": np.hstack([self._q_mixing(each)[0] for each in batches(rows)])[: len(rows)]
        }
