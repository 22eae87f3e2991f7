"""One pass over the values: two weighted nodes for each narrow bin.

The nodes match the bin's count and first three moments, so they sum a smooth function with an error
of the fourth order in its width. A bin with one or two distinct values gives those back.
"""

from typing import NamedTuple, Self

import numpy as np

from superstat.data.lattice import thinned

_BINS_IN_OCTAVE = 128
_CHUNK = 2**16
# Far from any simple fraction, so that no lattice has points on the edges of bins.
_ODD = 0.7390851332


class BinScale(NamedTuple):
    """The logarithm of the distance from `centre`, levelling off within `floor` of it."""

    centre: float
    floor: float

    @classmethod
    def of(cls, values: np.ndarray, start: float | None) -> Self:
        """For values that vary, from a law whose support starts at `start` or is the whole line."""
        return cls.for_sample(values, start, len(values), lowest_two(values), values.max())

    @classmethod
    def for_sample(
        cls, sample: np.ndarray, start: float | None, count: int, lowest: np.ndarray, highest: float
    ) -> Self:
        if start is None:
            centre, spread = middle(sample)
            floor = spread / count**0.5
        else:
            centre, floor = lowest[0], lowest[1] - lowest[0]
            floor = min(floor, centre - start) if centre > start else floor
        return cls(float(centre), _ODD * float(max(floor, 1e-280 * (highest - lowest[0]))))

    def position(self, values: np.ndarray) -> np.ndarray:
        return np.copysign(np.log1p(abs(values - self.centre) / self.floor), values - self.centre)

    def value(self, positions: np.ndarray) -> np.ndarray:
        return self.centre + self.floor * np.copysign(np.expm1(abs(positions)), positions)

    def place(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The bin of each value, and how far through it the value lies, away from the centre."""
        fraction, octave = np.frexp(1 + abs(values - self.centre) / self.floor)
        within = (2 * fraction - 1) * _BINS_IN_OCTAVE
        whole = within.astype(np.int32)
        bins = whole + (octave - 1) * _BINS_IN_OCTAVE
        return np.where(values < self.centre, ~bins, bins), within - whole

    def at(self, bins: np.ndarray, through: np.ndarray | float) -> np.ndarray:
        octave, whole = np.divmod(np.where(bins < 0, ~bins, bins), _BINS_IN_OCTAVE)
        distance = np.ldexp(1 + (whole + through) / _BINS_IN_OCTAVE, octave) - 1
        return self.centre + self.floor * np.where(bins < 0, -distance, distance)

    def edges_around(self, values: np.ndarray) -> np.ndarray:
        edges = np.unique(self.at(self.place(values)[0], np.array([[0.0], [1.0]])))
        return edges[edges != self.centre]


def middle(values: np.ndarray, start: float | None = None) -> tuple[float, float]:
    """The median, or else `start`; and the median distance from it of the values that differ."""
    sample = thinned(values)
    centre = float(np.quantile(sample, 0.5, method="lower")) if start is None else start
    others = sample[sample != centre] if np.any(sample != centre) else values[values != centre]
    return centre, float(np.median(abs(others - centre)))


def lowest_two(values: np.ndarray) -> np.ndarray:
    """That differ. Infinity stands for one that is not there."""
    least = values.min(initial=np.inf)
    return np.array([least, np.min(values, where=values > least, initial=np.inf)])


class BinMoments(NamedTuple):
    """Sums of the powers of how far through its bin each value lies. Those of two parts add."""

    bins: np.ndarray  # Rising, and none empty.
    sums: np.ndarray  # (power 0 to 3, bin)
    by_batch: np.ndarray  # (power 0 and 1, batch, bin)

    @classmethod
    def of(cls, values: np.ndarray, batches: np.ndarray, num_batches: int, axis: BinScale) -> Self:
        first, last = axis.place(np.array([values.min(), values.max()]))[0]
        parts = [slice(start, start + _CHUNK) for start in range(0, len(values), _CHUNK)]
        index, through = np.empty(len(values), np.int32), np.empty(len(values))
        sums = np.zeros((4, last - first + 1))
        for part in parts:
            bins, t = axis.place(values[part])
            index[part], through[part] = bins - first, t
            for total, power in zip(sums, (None, t, t * t, t * t * t), strict=True):
                total += np.bincount(index[part], power, len(total))
        used = sums[0] > 0

        compact, count = np.cumsum(used) - 1, np.count_nonzero(used)
        by_batch = np.zeros((2, num_batches * count))
        stride = max(_CHUNK, by_batch.size)
        for start in range(0, len(values), stride):
            part = slice(start, start + stride)
            slots = batches[part].astype(np.intp) * count + compact[index[part]]
            for total, power in zip(by_batch, (None, through[part]), strict=True):
                total += np.bincount(slots, power, len(total))
        return cls(
            first + np.flatnonzero(used), sums[:, used], by_batch.reshape(2, num_batches, -1)
        )

    def merged(self, other: "BinMoments") -> "BinMoments":
        bins = np.union1d(self.bins, other.bins)
        sums, by_batch = (np.zeros((*array.shape[:-1], len(bins))) for array in self[1:])
        for part in (self, other):
            places = np.searchsorted(bins, part.bins)
            sums[:, places] += part.sums
            by_batch[..., places] += part.by_batch
        return BinMoments(bins, sums, by_batch)

    def nodes(self, axis: BinScale) -> tuple[np.ndarray, np.ndarray]:
        """Rising nodes, and the weights (batch, node). A batch's own match its counts and means."""
        near, far = _two_nodes(*(self.sums[1:] / self.sums[0]))
        (counts, firsts), split = self.by_batch, (far > near).nonzero()[0]
        on_far = (firsts[:, split] - near[split] * counts[:, split]) / (far - near)[split]
        nodes = axis.at(np.append(self.bins, self.bins[split]), np.append(near, far[split]))
        weights = np.concatenate([counts, on_far], axis=1)
        weights[:, split] -= on_far
        order = nodes.argsort(kind="stable")
        return nodes[order], weights.take(order, axis=1)


def _two_nodes(mean: np.ndarray, square: np.ndarray, cube: np.ndarray) -> np.ndarray:
    variance = square - mean**2
    spread_out = variance > 1e-8  # Below this it is rounding error.
    third = cube - mean * (3 * square - 2 * mean**2)
    lean = np.where(spread_out, third / (2 * np.maximum(variance, 1e-8)), 0.0)
    reach = np.where(spread_out, np.sqrt(lean**2 + abs(variance)), 0.0)
    return np.clip([mean + lean - reach, mean + lean + reach], 0, 1)
