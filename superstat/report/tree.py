"""Arrays, tables and plain facts by path, as a netCDF file holds them."""

import datetime
import json
from collections import defaultdict
from collections.abc import Container, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

# By tag: the class, and how its ISO form is read.
_TIMES: dict[str, Any] = {
    "datetime": (datetime.datetime, pd.Timestamp),
    "date": (datetime.date, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.fromisoformat),
    "duration": (pd.Timedelta, pd.Timedelta),
}
_COMPRESSED_FROM = 2048  # Numbers. Below it, the chunks' index costs more than is saved.
_BYTES_FOR_HDF5 = 2**27


class Variable(NamedTuple):
    dims: Sequence[str]
    data: np.ndarray
    attrs: dict[str, Any]


class Node(NamedTuple):
    attrs: dict[str, Any]
    variables: dict[str, Variable]


def _plain(value: object) -> object:
    """What JSON lacks."""
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def as_json(value: object) -> str:
    return json.dumps(value, default=_plain)


class Tree:
    """`tree / "a"` is a view of the groups below that name."""

    def __init__(self, nodes: dict[str, Node] | None = None, path: str = "") -> None:
        self.nodes, self.path = {} if nodes is None else nodes, path

    def __truediv__(self, name: str) -> "Tree":
        return Tree(self.nodes, f"{self.path}/{name}")

    def __contains__(self, name: str) -> bool:
        return f"{self.path}/{name}" in self.nodes

    @property
    def node(self) -> Node:
        return self.nodes[self.path]

    def put(self, attrs: Any = (), variables: Any = ()) -> None:
        node = self.nodes.setdefault(self.path, Node({}, {}))
        node.attrs.update(attrs)
        node.variables.update(variables)

    def put_facts(self, **facts: object) -> None:
        self.put({"facts": as_json(facts)})

    def facts(self) -> dict[str, Any]:
        return json.loads(self.node.attrs["facts"])

    def put_arrays(self, **arrays: np.ndarray) -> None:
        dims = {name: [f"{name}_dim_{i}" for i in range(np.ndim(x))] for name, x in arrays.items()}
        self.put(variables={k: Variable(dims[k], np.asarray(x), {}) for k, x in arrays.items()})

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: variable.data for name, variable in self.node.variables.items()}

    def put_table(self, table: pd.DataFrame) -> None:
        """A variable for each level of its index, and for each column."""
        levels = [table.index.get_level_values(i) for i in range(table.index.nlevels)]
        variables: dict[str, Variable] = {}
        for column in [*levels, *(column for _, column in table.items())]:
            variables[free_name(column.name, variables, "index")] = _encoded(pd.Series(column))
        self.put(variables=variables)
        self.put_facts(
            variables=list(variables),
            index=list(table.index.names),
            columns=list(table.columns),
            columns_name=table.columns.name,
        )

    def table(self) -> pd.DataFrame:
        facts = self.facts()
        columns = [_decoded(self.node.variables[name]) for name in facts["variables"]]
        levels = len(facts["index"])
        index = pd.Index(columns[0], tupleize_cols=False)
        index = pd.MultiIndex.from_arrays(columns[:levels]) if levels > 1 else index
        table = pd.DataFrame(dict(zip(facts["columns"], columns[levels:], strict=True)))
        table = table.set_axis(index.set_names(facts["index"]))
        return table.rename_axis(columns=facts["columns_name"])

    def put_many(self, trees: Sequence["Tree"]) -> None:
        """Thousands of small variables would take minutes to write, so they lie end to end."""
        pools: dict[str, list[np.ndarray]] = defaultdict(list)
        sizes: dict[str, int] = defaultdict(int)

        def placed(variable: Variable) -> list:
            dims, data, attrs = variable
            if data.dtype == object:
                return [dims, attrs, data.shape, "text", data.tolist()]
            pool = data.dtype.name
            pools[pool].append(data.ravel())
            sizes[pool] += data.size
            return [dims, attrs, data.shape, pool, sizes[pool] - data.size]

        index = [
            {
                path: [node.attrs, {name: placed(one) for name, one in node.variables.items()}]
                for path, node in tree.nodes.items()
            }
            for tree in trees
        ]
        arrays = {pool: np.concatenate(parts) for pool, parts in pools.items()}
        self.put_arrays(index=np.frombuffer(as_json(index).encode(), np.uint8), **arrays)

    def many(self) -> list["Tree"]:
        pools = self.arrays()

        def found(dims: list, attrs: dict, shape: list, pool: str, place: Any) -> Variable:
            if pool == "text":
                return Variable(dims, np.array(place, object), attrs)
            data = pools[pool][place : place + int(np.prod(shape))]
            return Variable(dims, data.reshape(shape), attrs)

        return [
            Tree(
                {
                    path: Node(attrs, {name: found(*entry) for name, entry in variables.items()})
                    for path, (attrs, variables) in nodes.items()
                }
            )
            for nodes in json.loads(pools["index"].tobytes())
        ]

    def as_netcdf(self) -> memoryview:
        """In memory, because HDF5 crashes the process after a write that fails."""
        import xarray as xr

        datasets = {}
        for place, (attrs, variables) in self.nodes.items():
            packing = {"zlib": True, "complevel": 1, "shuffle": True}
            encoded = {
                name: xr.Variable(
                    *one,
                    packing
                    if one.data.size > _COMPRESSED_FROM and one.data.dtype != object
                    else {},
                )
                for name, one in variables.items()
            }
            datasets[place or "/"] = xr.Dataset(encoded, attrs=attrs)
        tree = xr.DataTree.from_dict(datasets)
        # A write to memory can fail too. If there is no room, this raises before HDF5 starts.
        np.empty(tree.nbytes * 5 // 4 + _BYTES_FOR_HDF5, np.uint8)
        return tree.to_netcdf(engine="h5netcdf")

    @classmethod
    def read(cls, path: Path) -> "Tree":
        import xarray as xr

        options = {"decode_times": False, "decode_timedelta": False}
        nodes = {}
        for group in xr.load_datatree(path, engine="h5netcdf", **options).subtree:
            variables = {
                str(name): Variable(tuple(map(str, one.dims)), one.to_numpy(), one.attrs)
                for name, one in group.variables.items()
            }
            nodes[group.path.rstrip("/")] = Node(
                {str(k): x for k, x in group.attrs.items()}, variables
            )
        return cls(nodes)


def free_name(wanted: object, taken: Container[str], default: str) -> str:
    """One that netCDF can hold, whatever a user called the thing."""
    is_plain = isinstance(wanted, str) and wanted.isascii() and wanted.isidentifier()
    name = str(wanted)[:100] if is_plain else default
    while name in taken or name == "row":
        name += "_"
    return name


def _encoded(column: pd.Series) -> Variable:
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = pd.Series(column.tolist())
    attrs = {"pandas_type": str(column.dtype)}
    if column.dtype.kind in "mM":
        is_date = column.dtype.kind == "M"
        times = pd.DatetimeIndex(column) if is_date else pd.TimedeltaIndex(column)
        unit = {"s": "", "ms": "milli", "us": "micro", "ns": "nano"}[times.unit]
        attrs["units"] = f"{unit}seconds since 1970-01-01" if is_date else f"{unit}seconds"
        return Variable(["row"], times.asi8, attrs)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return Variable(["row"], column.to_numpy(), attrs)
    cells = column.tolist()
    if not (cells and all(isinstance(cell, str) and cell.isprintable() for cell in cells)):
        cells = [as_json(_tagged(cell)) for cell in cells]
        attrs["cells"] = "json"
    return Variable(["row"], np.array(cells, object), attrs)


def _decoded(variable: Variable) -> pd.Series:
    _, data, attrs = variable
    kind = attrs["pandas_type"]
    if "units" in attrs:
        unit, _, zone = kind.partition("[")[2][:-1].partition(", ")
        times = pd.Series(data.view(f"{'M' if 'since' in attrs['units'] else 'm'}8[{unit}]"))
        return times.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else times
    if attrs.get("cells") == "json":
        cells = pd.Series([_untagged(json.loads(cell)) for cell in data], dtype=object)
        with suppress(TypeError, ValueError, ImportError):  # What was stored as text stays text.
            return cells.astype(kind)
        return cells
    return pd.Series(data, dtype=kind)


def _tagged(cell: Any) -> Any:
    if isinstance(cell, tuple):
        return list(map(_tagged, cell))
    if isinstance(cell, pd.Interval):
        return {"interval": _tagged((cell.left, cell.right, cell.closed))}
    if cell is pd.NA or cell is pd.NaT:
        return None
    kinds = (name for name, (kind, _) in _TIMES.items() if isinstance(cell, kind))
    return next(({name: cell.isoformat()} for name in kinds), cell)


def _untagged(cell: Any) -> Any:
    if isinstance(cell, list):
        return tuple(map(_untagged, cell))
    if not isinstance(cell, dict):
        return cell
    [(tag, content)] = cell.items()
    return pd.Interval(*_untagged(content)) if tag == "interval" else _TIMES[tag][1](content)
