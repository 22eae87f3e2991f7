"""A mixing law as weighted parts over which kernels can be averaged."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr
from jax.typing import ArrayLike

from superstat.laws.axes import Level, Part
from superstat.laws.kernel import Kernel
from superstat.laws.numerics.logs import as_default, log_add, log_sum
from superstat.laws.numerics.traced import STATIC


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Component:
    """A batch of parts, whose last `hidden` axes are summed over."""

    part: Part
    log_weight: Array
    hidden: int = field(metadata=STATIC)

    def spread(self, points: Any) -> Any:
        return jnp.expand_dims(points, tuple(range(-self.hidden, 0)))

    def total(self, log_values: Array) -> Array:
        weighted = jnp.where(self.log_weight == -jnp.inf, -jnp.inf, self.log_weight + log_values)
        return log_sum(weighted, tuple(range(-self.hidden, 0))) if self.hidden else weighted

    def flattened(self, values: Array) -> Array:
        """With one last axis in place of the hidden ones."""
        values = values + jnp.zeros_like(self.log_weight)
        cut = values.ndim - self.hidden
        return values.reshape(*values.shape[:cut], math.prod(values.shape[cut:]))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Measure:
    components: tuple[Component, ...]

    @property
    def is_discrete(self) -> bool:
        return all(isinstance(component.part, Level) for component in self.components)

    def total(self, compute: Callable[[Component], Array]) -> Array:
        """The weighted sum of exp(compute), as a logarithm."""
        return log_add(*(each.total(compute(each)) for each in self.components))

    def log_average(self, kernel: Kernel) -> Array:
        return self.total(lambda each: each.part.log_average(kernel.map(each.spread)))

    def log_prob(self, x: Array) -> Array:
        return self.total(lambda each: each.part.log_prob(each.spread(x)))

    def log_moment(self, power: ArrayLike, origin: ArrayLike = 0.0) -> Array:
        """log ⟨(β/exp(origin))^power⟩."""
        power, origin = as_default(power), as_default(origin)
        return self.total(lambda each: each.part.log_moment(*map(each.spread, (power, origin))))

    def mean_and_spread(self) -> tuple[Array, Array]:
        """⟨β⟩, and the variance over its square."""
        # About a typical β, a narrow law keeps its digits.
        origin = self.origin
        mean, variance = mean_and_variance(*(self.log_moment(k, origin) for k in (1.0, 2.0)))
        return mean * jnp.exp(origin), variance / jnp.where(jnp.isinf(mean), 1.0, mean) ** 2

    def _by_part(self, values: Sequence[Array]) -> Array:
        """Values of all parts, side by side on a last axis."""
        rows = [each.flattened(x) for each, x in zip(self.components, values, strict=True)]
        shape = jnp.broadcast_shapes(*(row.shape[:-1] for row in rows))
        return jnp.concatenate([jnp.broadcast_to(x, (*shape, x.shape[-1])) for x in rows], axis=-1)

    def parts_given(self, kernel: Kernel | None) -> tuple[Array, Array]:
        """A typical log β of each part, and its probability once weighted by the kernel."""
        log_weights = [
            each.log_weight + jnp.zeros_like(each.part.origin)
            if kernel is None
            else each.log_weight + each.part.log_average(kernel.map(each.spread))
            for each in self.components
        ]
        origins = self._by_part([each.part.origin for each in self.components])
        return origins, jax.nn.softmax(self._by_part(log_weights))

    @property
    def origin(self) -> Array:
        """A typical log β: that of the heaviest part."""
        origins, weights = self.parts_given(None)
        heaviest = weights.argmax(axis=-1, keepdims=True)
        return jax.lax.stop_gradient(jnp.take_along_axis(origins, heaviest, axis=-1)[..., 0])

    def draw(self, kernel: Kernel, chooser: Array, normal: Array) -> Array:
        """log β from this law times the kernel. One normal number picks a part, one its value."""
        values = self._by_part(
            [
                each.part.draw(kernel.map(each.spread), each.spread(normal))
                for each in self.components
            ]
        )
        if values.shape[-1] == 1:
            return values[..., 0]
        below = jnp.cumsum(self.parts_given(kernel)[1], axis=-1)[..., :-1]
        index = jnp.sum(below <= ndtr(chooser)[..., None], axis=-1, keepdims=True)
        return jnp.take_along_axis(values, index, axis=-1)[..., 0]


def mean_and_variance(log_mean: Array, log_square: Array) -> tuple[Array, Array]:
    """Of a positive value, from the logarithms of its first two moments."""
    finite = jnp.isfinite(log_square)
    first, second = jnp.where(finite, log_mean, 0.0), jnp.where(finite, log_square, 0.0)
    variance = jnp.exp(2 * first) * jnp.expm1(second - 2 * first)
    return jnp.exp(log_mean), jnp.where(finite, variance, jnp.exp(log_square))
