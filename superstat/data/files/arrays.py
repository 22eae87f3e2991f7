"""Files of typed arrays: NumPy's, HDF5 and NetCDF."""

import math
import warnings
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from superstat.data.files.cells import MOST_ROWS_HELD, Cells, Format, listed, require_narrow
from superstat.data.files.naming import pick_table, places_of
from superstat.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


class Stored(Protocol):
    """An array that may still lie on disk."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, key: tuple, /) -> np.ndarray: ...


def _length(array: Stored) -> int:
    """A single row is a column too."""
    return next((size for size in array.shape if size > 1), 1)


def _columns(name: str, stored: Stored) -> list[tuple[str, np.ndarray]]:
    sizes = [size for size in stored.shape if size != 1]
    if len(sizes) not in (1, 2):
        raise InputError(f"It needs an array of one or two dimensions, not {stored.shape}.")
    require_narrow(math.prod(sizes[1:]))
    array = np.asarray(stored[()]).reshape(sizes)
    if array.dtype.names and array.ndim == 1:
        return [pair for field in array.dtype.names for pair in _columns(field, array[field])]
    array = _plain(array)
    if array.ndim == 1:
        return [(name, array)]
    return [(name and f"{name}[{i + 1}]", column) for i, column in enumerate(array.T)]


def _plain(array: np.ndarray) -> np.ndarray:
    """In a type that DuckDB takes."""
    if array.dtype.kind in "cV":
        raise InputError(f"It needs real numbers, but an array's type is {array.dtype}.")
    if array.dtype.kind in "SO":
        texts = [x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in array.flat]
        return np.array(texts, object).reshape(array.shape)
    if array.dtype.kind == "f" and array.dtype.itemsize not in (4, 8):
        return array.astype(float)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _frame(columns: list[tuple[str, np.ndarray]]) -> "pd.DataFrame":
    import pandas as pd

    require_narrow(len(columns))
    frame = pd.DataFrame(dict(enumerate(values for _, values in columns)))
    return frame.set_axis([name for name, _ in columns], axis=1)


def load_npy(cells: Cells, path: Path, form: Format, wanted: str | None) -> None:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise InputError(f"It is no NumPy array of numbers: {error!s:.200}") from error
    cells.store_frame(_frame(_columns("", array)))


def load_netcdf(cells: Cells, path: Path, form: Format, wanted: str | None) -> None:
    """Fill values, scales and times are decoded. Each dimension's coordinate is a column."""
    import xarray as xr

    options: dict[str, Any] = {"decode_times": False, "decode_timedelta": False}
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            xr.open_datatree(path, **options)
            if _is_hdf5(path)
            else xr.DataTree(xr.open_dataset(path, **options)) as tree,
        ):
            cells.store_frame(_variables(tree, form, wanted))
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Each backend has its own kinds.
        raise InputError(f"It is no NetCDF file, or is damaged: {error!s:.200}") from error


def _is_hdf5(path: Path) -> bool:
    import h5py

    return bool(h5py.is_hdf5(path))


def _variables(tree: "xr.DataTree", form: Format, wanted: str | None) -> "pd.DataFrame":
    """A table is the variables of a group that share their dimensions."""
    import xarray as xr

    tables = {}
    for node in tree.subtree:
        group = node.to_dataset()
        for dimensions in {variable.dims for variable in group.variables.values()} - {()}:
            own = [k for k, v in group.variables.items() if v.dims == dimensions]
            if set(own) - set(dimensions) or not group.data_vars:
                name = f"{node.path}/{','.join(map(str, dimensions))}".lstrip("/")
                tables[name] = group, dimensions, list(map(str, own))
    names = {name: own for name, (_, _, own) in sorted(tables.items())}
    is_named = any(places_of(wanted or "", own) for own in names.values())
    if form.sheet is None and len(names) > 1 and not is_named:
        shown = listed([repr(name) for own in names.values() for name in own])
        raise InputError(f"Pick a variable with --column. The variables are {shown}.")
    group, dimensions, _ = tables[pick_table(names, form.sheet, wanted, "tables")]
    _require_few(math.prod(group.sizes[name] for name in dimensions))
    others = [k for k, v in group.variables.items() if not set() < set(v.dims) <= set(dimensions)]
    group = group.drop_vars(others)
    with suppress(ValueError, OverflowError):  # Times in a model's own calendar stay numbers.
        group = xr.decode_cf(
            group, decode_times=xr.coders.CFDatetimeCoder(use_cftime=False), decode_timedelta=False
        )
    frame = group.to_dataframe(dimensions)
    # A lone dimension without a coordinate only numbers the rows.
    frame = frame.reset_index(drop=len(dimensions) == 1 and dimensions[0] not in group.coords)
    return _frame([(str(name), _plain(frame[name].to_numpy())) for name in frame])


def load_hdf5(cells: Cells, path: Path, form: Format, wanted: str | None) -> None:
    import h5py

    arrays: dict[str, h5py.Dataset] = {}

    def collect(name: str, item: object) -> None:
        if isinstance(item, h5py.Dataset) and (item.size or 0) > 1:
            arrays[name] = item

    try:
        with h5py.File(path) as file:
            file.visititems(collect)
            is_netcdf = "_NCProperties" in file.attrs
            if not is_netcdf:
                cells.store_frame(_datasets(arrays, form, wanted))
    except (OSError, KeyError, RuntimeError) as error:
        raise InputError(f"It is no HDF5 file, or is damaged: {error!s:.200}") from error
    if is_netcdf:
        load_netcdf(cells, path, form, wanted)


def _datasets(arrays: Mapping[str, Stored], form: Format, wanted: str | None) -> "pd.DataFrame":
    """A table is one array of several columns, or those of a group that are equally long."""
    import h5py

    members = defaultdict[tuple[str, int], list[str]](list)
    names: dict[str, list[str]] = {}
    for path, array in arrays.items():
        fields = getattr(getattr(array, "dtype", None), "names", None)
        is_column = math.prod(array.shape) == _length(array) and not fields
        members[(path.rpartition("/")[0], _length(array)) if is_column else (path, 0)].append(path)
        names[path] = list(fields or [path.rpartition("/")[2]])
    tables = {paths[0]: paths for paths in members.values()}
    columns = {key: [x for path in paths for x in names[path]] for key, paths in tables.items()}
    paths = tables[pick_table(columns, form.sheet, wanted, "datasets")]
    _require_few(max(math.prod(arrays[path].shape) for path in paths))
    found = []
    for path in paths:
        array = arrays[path]
        own = _columns(path.rpartition("/")[2], array)
        if isinstance(array, h5py.Dataset):
            own = [(name, _decoded(values, dict(array.attrs))) for name, values in own]
        found += own
    return _frame(found)


def _decoded(values: np.ndarray, attributes: Mapping[str, object]) -> np.ndarray:
    """By the conventions of NetCDF, which many HDF5 files follow."""
    import xarray as xr

    known = ("_FillValue", "missing_value", "scale_factor", "add_offset")
    own = {name: np.ravel(attributes[name])[0] for name in known if name in attributes}  # type: ignore[call-overload]
    return xr.decode_cf(xr.Dataset({"x": ("row", values, own)}))["x"].to_numpy() if own else values


def _require_few(count: int) -> None:
    if count > MOST_ROWS_HELD:
        raise InputError(
            f"A variable has {count:,} values, and it is read whole, up to {MOST_ROWS_HELD:,}. "
            "Save a part of it, or convert it to Parquet, which is streamed."
        )
