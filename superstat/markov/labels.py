"""Tables whose states have labels: their entries are paired by label, never by position."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from superstat.errors import InputError

Labels = Sequence[str] | None  # As text, since a file's header is text where its index is not.


def along(values: object, axis: int = 0) -> Labels:
    """Those of an axis of a pandas or xarray object."""
    if hasattr(values, "to_pandas") and getattr(values, "ndim", 0) in (1, 2):
        values = values.to_pandas()
    axes = getattr(values, "axes", ())
    return [str(label) for label in axes[axis]] if axis < len(axes) else None


def _are_positions(labels: Sequence[str]) -> bool:
    return all(label == str(position) for position, label in enumerate(labels))


def ordered(name: str, values: ArrayLike, states: Labels, axis: int = 0) -> ArrayLike:
    """`values` with that axis in the order of `states`, or of 0, 1, 2... if they have no labels."""
    own = along(values, axis)
    if own is None:
        return values
    states = [str(position) for position in range(len(own))] if states is None else states
    if own == states or len(own) != len(states):
        return values
    places = {label: place for place, label in enumerate(own)}
    if len(places) == len(own) and set(own) == set(states):
        return np.take(np.asarray(values), [places[label] for label in states], axis)
    if set(own).isdisjoint(states) or _are_positions(own) or _are_positions(states):
        return values
    raise InputError(
        f"The labels of {name}, {own[:8]}, must name each of the states {list(states[:8])} once. "
        "Reindex it, or pass .to_numpy() to pair them by position."
    )
