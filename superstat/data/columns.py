"""A user's column of values as a float64 array, with NaN for what is missing."""

from collections.abc import Hashable
from numbers import Number
from typing import Any

import numpy as np

from superstat.errors import InputError


def as_column(values: Any, name: str = "values", finite: bool = True) -> np.ndarray:
    """The result may share memory with `values`, so it must not be written to."""
    array = _one_dimensional(values, name)
    if array.dtype.kind in "mM":
        raise InputError(
            f"{name} holds times ({array.dtype}), which need a unit. Take differences of dates, "
            'and divide durations by one such as np.timedelta64(1, "h").'
        )
    if array.dtype.kind in "OUST":
        array = _from_objects(array.astype(object), name)
    elif array.dtype.kind not in "iuf":
        raise InputError(f"{name} must hold real numbers, but its type is {array.dtype}.")
    column = array.astype(float, copy=False)
    if np.ma.is_masked(values):
        column = np.where(np.ma.getmaskarray(values), np.nan, column)
    refuse(
        column,
        np.isinf(column) & finite,
        f"{name.capitalize()} must be finite",
        "infinite",
        "Mark them as missing with NaN, or, if they are off a scale, give its end and censor them.",
        name,
    )
    return column


def name_of(values: Any) -> str | None:
    name = getattr(values, "name", None)
    # A Dask array's name is a key in its graph.
    return name if isinstance(name, str) and name and not hasattr(values, "chunks") else None


def as_labels(labels: Any, length: int, name: str) -> np.ndarray:
    """With None for those that are masked."""
    if isinstance(labels, list | tuple) and all(isinstance(x, Hashable) for x in labels):
        labels = np.fromiter(labels, object, len(labels))  # NumPy would make 1 and "1" alike.
    array = _one_dimensional(labels, name)
    require_length(array, length, name)
    if np.ma.is_masked(labels):
        array = np.where(np.ma.getmaskarray(labels), np.array(None), array.astype(object))
    return array


def require_same_rows(values: Any, **others: Any) -> None:
    """Columns are paired by position, where pandas would pair them by their indexes."""
    for name, other in others.items():
        first, second = (getattr(column, "index", None) for column in (values, other))
        if all(hasattr(x, "nlevels") for x in (first, second)) and not first.equals(second):  # type: ignore[union-attr]
            raise InputError(
                f"{name} and the values have different indexes, so their rows may not belong "
                f"together. Take both from one table, or align them with {name}.loc[values.index]. "
                f"To pair them by position, give {name}.to_numpy()."
            )


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def require_length(array: np.ndarray, length: int, name: str) -> None:
    if len(array) != length:
        raise InputError(
            f"{name} needs one entry for each of the {length:,} values, but has {len(array):,}."
        )


def refuse(
    column: np.ndarray, bad: np.ndarray, need: str, fault: str, cure: str, name: str = "values"
) -> None:
    """Raise an error that names the first entry marked in `bad`, if there is one."""
    if bad.any():
        first, count = int(np.argmax(bad)), np.count_nonzero(bad)
        raise InputError(
            f"{need}, but {count:,} of {len(column):,} {'is' if count == 1 else 'are'} {fault} "
            f"(first: {name}[{first}] = {column[first]:.12g}). {cure}"
        )


def is_table(values: Any) -> bool:
    return hasattr(values, "columns") and getattr(values, "ndim", 2) != 1


def _one_dimensional(values: Any, name: str) -> np.ndarray:
    if is_table(values):
        names = list(values.columns)
        raise InputError(
            f"{name} must be one column, but this is a table with the columns {names[:12]}. "
            f"Pick one, as in table[{(names or ['name'])[0]!r}]."
        )
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"{name} must be one column, but its entries are lists.") from None
    if array.ndim == 0:
        raise InputError(
            f"{name} must be a list, an array or a column, but it is one {type(values).__name__}."
        )
    if array.ndim > 1:
        raise InputError(
            f"{name} must be one column, but its shape is {array.shape}. Pick one, as in "
            f"{name}[:, 0], or pool them all with {name}.ravel()."
        )
    return array


def _from_objects(array: np.ndarray, name: str) -> np.ndarray:
    import pandas as pd

    array = np.where(pd.isna(array), np.nan, array)
    kinds = set(map(type, array))
    strange = {kind for kind in kinds if not issubclass(kind, Number) or kind is complex}
    if strange:
        places = np.flatnonzero([type(entry) in strange for entry in array])
        # One word makes a whole list or column text, and that word is the one to show.
        words = places[pd.isna(pd.to_numeric(array[places].astype(str), errors="coerce"))]
        first = (words if len(words) else places)[0]
        raise InputError(
            f"{name} must hold numbers, but {name}[{first}] is {array[first]!r}. Convert the "
            'column first; pandas.to_numeric(column, errors="coerce") marks words as missing.'
        )
    return array.astype(float)
