"""Where chains run: in groups on a CPU's cores, on an accelerator, or sharded over devices."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding

from superstat.compiling import Lowering
from superstat.machine import cores as available_cores
from superstat.mcmc import xla


@cache
def _sharding_on(device: jax.Device) -> Sharding:
    # JAX's versions have no constructor for it in common.
    return jax.device_put(np.int32(0), device).sharding


@dataclass(frozen=True)
class Placement:
    """Devices of one platform, and how many chains they share."""

    devices: tuple[jax.Device, ...]
    chains: int = 1

    @property
    def is_cpu(self) -> bool:
        return self.devices[0].platform == "cpu"

    @property
    def is_sharded(self) -> bool:
        return len(self.devices) > 1

    def groups(self, least: int) -> int:
        """Into how many equal groups of `least` chains or more to split them, one for each core."""
        if self.is_sharded or not self.is_cpu:
            return 1
        most = max(1, min(available_cores(), self.chains // least))
        return max(count for count in range(1, most + 1) if self.chains % count == 0)

    def lower(self, function: Callable, examples: Any, heavily_used: bool) -> Lowering:
        """`function` lowered for arrays like `examples`."""

        def placed(*arrays: Any) -> Any:
            # The outputs of one program must lie where the next expects its inputs.
            outputs = function(*arrays)
            if not self.is_sharded:
                return outputs
            shardings = jax.tree.map(lambda x: self.sharding(np.shape(x)), outputs)
            return jax.lax.with_sharding_constraint(outputs, shardings)

        shapes = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self.sharding(x.shape)),
            examples,
        )
        if not self.is_cpu:
            return Lowering(jax.jit(placed, keep_unused=True).lower(*shapes), None)
        return xla.lower(placed, shapes, heavily_used, self.is_sharded)

    def sharding(self, shape: tuple[int, ...]) -> Sharding:
        """Along the last axis that is as long as there are chains.

        Another axis may have that length by chance. That costs time, but changes no result.
        """
        if not self.is_sharded:
            return _sharding_on(self.devices[0])
        axes = [axis for axis, length in enumerate(shape) if length == self.chains][-1:]
        names = ["chain" if axis in axes else None for axis in range(len(shape))]
        return NamedSharding(Mesh(np.array(self.devices), ("chain",)), PartitionSpec(*names))

    def put(self, arrays: Any) -> Any:
        return jax.device_put(arrays, jax.tree.map(lambda x: self.sharding(np.shape(x)), arrays))
