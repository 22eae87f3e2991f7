"""A family under a local law, as one compiled program that serves any data.

A position holds a number for each parameter: unconstrained, 0 at the start of the search for the
mode, and free of units.
"""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from numpyro import validation_enabled
from numpyro.distributions import Distribution, biject_to, constraints

from superstat import compiling
from superstat.data.compressed import CompressedData
from superstat.errors import InputError
from superstat.fitting.families import Family, Peak, Scales, is_built_in, loc_prior
from superstat.fitting.local_laws import arguments_of
from superstat.fitting.quadrature import Quadrature
from superstat.fitting.subintervals import Line
from superstat.laws.local import Gaussian, LocalLaw
from superstat.laws.marginal import Superstatistics
from superstat.mcmc import xla
from superstat.mcmc.xla.unbatching import unbatched
from superstat.posterior.priors import constrained, unconstrained_start
from superstat.program import Program

# A call takes up to so many pairs of a position and a block of points, and works through them in
# steps. So one program is quick both for the search's few positions and for the sampler's many.
_PAIRS, _STEP, _BLOCK = 512, 16, 16
_FACTS = len(Scales._fields) + len(Peak._fields)


@dataclass(frozen=True)
class _Traced:
    names: list[str]
    constants: list[np.ndarray]

    def __getstate__(self) -> dict[str, object]:
        return {"names": self.names, "constants": self.constants}

    @cached_property
    def on_cpu(self) -> list[Array]:
        return jax.device_put(self.constants, compiling.inline_cpu())


def _table(program: Program, derives: Program, constants: list, pairs: Array) -> Array:
    """(pair, column): the log densities, the log prior, and the parameters.

    One more row of `pairs` has the data's scales and peak, the number of pairs, and the number
    whose densities are wanted. Each further argument would add a fifth to the time of a short call.
    """
    given = pairs[-1]

    def columns(part: Program, count: Array, table: Array, first: int) -> Array:
        def at(pair: Array) -> Array:
            return jnp.hstack(part(*constants, given[:_FACTS], pair[:-_BLOCK], pair[-_BLOCK:]))

        def step(index: Array, table: Array) -> Array:
            own = jax.vmap(at)(lax.dynamic_slice_in_dim(pairs, index * _STEP, _STEP))
            return lax.dynamic_update_slice(table, own, (index * _STEP, first))

        return lax.fori_loop(0, jnp.ceil(count / _STEP).astype(int), step, table)

    table = columns(derives, given[_FACTS], jnp.zeros((_PAIRS, pairs.shape[1] + 1)), _BLOCK)
    return columns(program, given[_FACTS + 1], table, 0)


@dataclass(frozen=True)
class FamilyModel:
    """Use it, and make it, where JAX works in float64.

    Attributes:
        free_loc: Whether the local law's `loc` is a parameter.
        chosen: Priors that replace the family's.
        peak: From where the stretched exponential measures, unless `loc` is free.
        direct: Whether a position is the parameters themselves, which needs no priors.
        call: Models of one call share the tracing of the user's code, which a later one may change.
    """

    family: Family
    local: LocalLaw
    scales: Scales
    free_loc: bool
    peak: Peak
    chosen: Mapping[str, Distribution]
    direct: bool = False
    call: uuid.UUID = field(default_factory=uuid.uuid4)

    def __getstate__(self) -> dict[str, object]:
        """Without the program, which is found again when it is needed."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def priors(self, scales: Scales) -> dict[str, Distribution]:
        defaults = self.family.priors_for(scales)
        return defaults | ({"loc": loc_prior(scales)} if self.free_loc else {}) | dict(self.chosen)

    @cached_property
    def names(self) -> list[str]:
        return self.executable.facts.names

    def traced_names(self) -> list[str]:
        """The same, with nothing compiled."""
        names: list[str] = []
        with validation_enabled(False):
            jax.eval_shape(lambda scales: names.extend(self.priors(scales)), self.scales)
        return names

    @property
    def size(self) -> int:
        return len(self.names)

    def _origins(self, scales: Scales) -> tuple[Array, Array]:
        """The unconstrained parameters at the position 0, and their change for each unit of it."""
        starts = dict(self.family.start(scales)) if self.family.start else {}
        starts |= {"loc": scales.centre} if self.free_loc else {}
        origins, units = [], []
        for name, prior in self.priors(scales).items():
            origins.append(unconstrained_start(prior, starts.get(name)))
            has_unit = name == "loc" and prior.support is constraints.real
            units.append(scales.spread if has_unit else 1.0)
        return jnp.array(origins), jnp.array(units)

    def _sheared(self, free: Array, sign: int) -> Array:
        return free.at[0].add(sign * self.family.ridge(self.local, free[1 % len(free)]))

    def positions_of(self, parameters: Mapping[str, np.ndarray]) -> np.ndarray:
        """With the parameters on a last axis."""
        priors, (origins, units) = self.priors(self.scales), self._origins(self.scales)
        free = [biject_to(prior.support).inv(parameters[name]) for name, prior in priors.items()]
        return np.asarray((self._sheared(jnp.stack(free), -1).T - origins).swapaxes(0, -2) / units)

    def log_density(self, parameters: Mapping[str, ArrayLike], peak: Peak, u: Array) -> Array:
        local, own = self.split(parameters)
        peak = peak._replace(place=parameters["loc"]) if self.free_loc else peak
        return self.family.log_density(local, u, peak, **own)

    def _at(self, facts: Array, position: Array, points: Array) -> list[Array]:
        scales, peak = Scales(*facts[: len(Scales._fields)]), Peak(*facts[len(Scales._fields) :])
        priors, (origins, units) = self.priors(scales), self._origins(scales)
        parameters, log_prior = constrained(priors, self._sheared(origins + units * position, 1))
        if self.direct:
            parameters, log_prior = dict(zip(priors, position, strict=True)), jnp.zeros(())
        values = jnp.stack(list(parameters.values()))
        return [self.log_density(parameters, peak, points), log_prior, values]

    def split(self, parameters: Mapping[str, ArrayLike]) -> tuple[LocalLaw, dict[str, ArrayLike]]:
        """The local law, with its `loc` if that is free, and the family's own parameters."""
        own = dict(parameters)
        return Gaussian(own.pop("loc")) if self.free_loc else self.local, own

    def law(self, parameters: Mapping[str, ArrayLike]) -> Superstatistics:
        local, own = self.split(parameters)
        return Superstatistics(local, self.family.mixing(**own))

    def _trace(self) -> tuple[Program, Program, _Traced]:
        names = self.traced_names()
        examples = np.zeros(_FACTS), np.zeros(len(names)), np.zeros(_BLOCK)
        try:
            with validation_enabled(False):
                traced = jax.make_jaxpr(self._at)(*examples)
        except TypeError as error:
            raise InputError(
                f"The family {self.family.name!r} needs a JAX function that takes the parameters "
                f"named in its priors, and returns a mixing law. Calling it gave: {error}"
            ) from error
        return (
            Program(traced, [True, False, False], rules=False),
            Program(traced, [False, True, True], rules=False),
            _Traced(names, [np.array(array) for array in traced.consts]),
        )

    @cached_property
    def executable(self) -> compiling.Executable[_Traced]:
        """Asking for it sets XLA to work, in the background."""
        law = arguments_of(self.local)
        kind = f"{self.family.name} {type(self.local).__name__} {law} {self.free_loc} {self.direct}"
        if is_built_in(self.family) and law is not None and not self.chosen:
            return compiling.named_executable(
                kind, lambda: _lowered(*self._trace()), compiling.inline_cpu()
            )

        def make() -> compiling.Executable[_Traced]:
            densities, derives, traced = self._trace()
            found = compiling.remembered(
                (densities, derives),
                lambda: compiling.executable(
                    _lowered(densities, derives, traced), compiling.inline_cpu()
                ),
            )
            return found._replace(facts=traced)

        return compiling.remembered((self.call, kind, *self.chosen), make)

    def evaluate(self, positions: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Log densities (position, point); and the log prior and the parameters, (what, position).

        The points may differ by position.
        """
        (count, size), length = positions.shape, points.shape[-1]
        if length > _PAIRS * _BLOCK:
            parts = [self.evaluate(positions, half) for half in np.array_split(points, 2, axis=-1)]
            return np.hstack([densities for densities, _ in parts]), parts[0][1]
        program, constants = self.executable.program.result(), self.executable.facts.on_cpu
        blocks = max(-(-length // _BLOCK), 1)
        filled = np.ones((*points.shape[:-1], blocks * _BLOCK))
        if length:
            filled[..., :length], filled[..., length:] = points, points[..., :1]
        filled = filled.reshape(-1, blocks, _BLOCK)
        densities, derived = np.empty((count, blocks, _BLOCK)), np.empty((1 + size, count))
        given = np.zeros((_PAIRS + 1, size + _BLOCK))
        for at in range(0, count, _PAIRS // blocks):
            part = slice(at, min(at + _PAIRS // blocks, count))
            used = (part.stop - at) * blocks
            pairs = given[:used].reshape(-1, blocks, size + _BLOCK)
            pairs[..., :size] = positions[part, None]
            if len(filled) > 1 or not at:
                pairs[..., size:] = filled[part] if len(filled) > 1 else filled
            given[used : min(used + _STEP, _PAIRS)] = given[0]  # The rest of the last step.
            given[-1, : _FACTS + 2] = *self.scales, *self.peak, used, used if length else 0
            table = np.asarray(program(constants, given))[:used].reshape(len(pairs), blocks, -1)
            densities[part], derived[:, part] = table[..., :_BLOCK], table[:, 0, _BLOCK:].T
        return densities.reshape(count, -1)[:, :length], derived

    def with_priors(
        self, quadrature: Quadrature, positions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The log probabilities (position, row), and the log priors."""
        peaks = self.peaks(positions) if quadrature.has_moving_points else None
        points, log_weights = quadrature.placed(peaks)
        densities, derived = self.evaluate(positions, points)
        return quadrature.summed(densities, log_weights), derived[0]

    def log_probabilities(self, quadrature: Quadrature, positions: np.ndarray) -> np.ndarray:
        return self.with_priors(quadrature, positions)[0]

    def line(self, record: CompressedData, positions: np.ndarray) -> Line:
        has_inner_peak = isinstance(self.local, Gaussian)
        return Line(record, self.peaks(positions) if has_inner_peak else None, self.peak.blur)

    def priors_and_parameters(
        self, positions: np.ndarray
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The log priors, and the parameters."""
        log_priors, *values = self.evaluate(positions, np.zeros(0))[1]
        return log_priors, dict(zip(self.names, values, strict=True))

    def parameters(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        return self.priors_and_parameters(positions)[1]

    def peaks(self, positions: np.ndarray) -> np.ndarray:
        if self.free_loc:
            return self.parameters(positions)["loc"]
        return np.full(len(positions), self.peak.place)

    @property
    def has_q(self) -> bool:
        examples = dict.fromkeys(self.names, np.ones(1))
        return self.family.derived is not None and "q" in self.derived(examples)

    def derived(self, parameters: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        if self.family.derived:
            power = self.local.power
            own = self.split(parameters)[1]
            return self.family.derived(None if power is None else float(power), **own)

        def q_mixing(row: Array) -> Array:
            return self.law(dict(zip(parameters, row, strict=True))).q_mixing

        key = self.call, self.family.name, "q_mixing"
        program = compiling.remembered(key, lambda: jax.jit(unbatched(jax.vmap(q_mixing))))
        rows = np.column_stack(list(parameters.values()))
        filled = np.pad(rows, ((0, -len(rows) % _PAIRS), (0, 0)), "edge")
        parts = [program(part) for part in filled.reshape(-1, _PAIRS, rows.shape[1])]
        return {"q_mixing": np.concatenate(parts)[: len(rows)]}


def _lowered(densities: Program, derives: Program, traced: _Traced) -> compiling.Lowering[_Traced]:
    examples = traced.constants, np.zeros((_PAIRS + 1, len(traced.names) + _BLOCK))
    with jax.default_device(compiling.inline_cpu()):
        lowering = xla.lower(partial(_table, densities, derives), examples, heavily_used=True)
    return lowering._replace(facts=traced)
