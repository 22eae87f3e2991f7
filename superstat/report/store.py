"""Results as netCDF files, which xarray and ArviZ also open. `docs/files.md` gives the format."""

import json
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import superstat
from superstat.errors import InputError
from superstat.fitting.families import Family
from superstat.fitting.free_result import MixingFit
from superstat.fitting.groups import Groups
from superstat.fitting.result import Fit
from superstat.laws.local import LocalLaw
from superstat.presentable import Presentable
from superstat.report import stored_runs as runs
from superstat.report.files import replacing
from superstat.report.stored_fits import Code, get_fit, put_fit
from superstat.report.tree import Tree
from superstat.sampling.comparison import Comparison
from superstat.sampling.draws import Draws
from superstat.series.baseline import Baseline
from superstat.series.forecast import Outlook
from superstat.series.kurtosis import LocalKurtosis
from superstat.series.result import Series

FORMAT = 1


def _put_fields(tree: Tree, record: Any, *left_out: str) -> None:
    """Of a dataclass. So the names of its fields are part of the format."""
    values = {f.name: getattr(record, f.name) for f in fields(record) if f.name not in left_out}
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    tree.put_facts(**{name: value for name, value in values.items() if name not in arrays})
    (tree / "arrays").put_arrays(**arrays)


def _get_fields(tree: Tree) -> dict[str, Any]:
    return tree.facts() | (tree / "arrays").arrays()


def _put_mixing(tree: Tree, fit: MixingFit) -> None:
    runs.put_draws(tree, fit.draws)
    _put_fields(tree, fit, "draws")


def _get_mixing(tree: Tree, code: Code) -> MixingFit:
    return MixingFit(draws=runs.get_draws(tree), **_get_fields(tree))


_SERIES_TABLES = ("ranking", "beta", "autocorrelation")


def _put_series(tree: Tree, series: Series) -> None:
    _put_fields(tree, series, "draws", "baseline", "outlooks", *_SERIES_TABLES)
    runs.put_runs(tree / "families", series.draws)
    _put_fields(tree / "baseline", series.baseline)
    for name in _SERIES_TABLES:
        (tree / name).put_table(getattr(series, name))
    (tree / "outlooks").put_facts(families=list(series.outlooks))
    for i, outlook in enumerate(series.outlooks.values()):
        _put_fields(tree / f"outlooks/{i}", outlook)


def _get_series(tree: Tree, code: Code) -> Series:
    families = enumerate((tree / "outlooks").facts()["families"])
    return Series(
        draws=runs.get_runs(tree / "families"),
        baseline=Baseline(**_get_fields(tree / "baseline")),
        outlooks={name: Outlook(**_get_fields(tree / f"outlooks/{i}")) for i, name in families},
        **{name: (tree / name).table() for name in _SERIES_TABLES},
        **_get_fields(tree),
    )


def _put_kurtosis(tree: Tree, result: LocalKurtosis) -> None:
    _put_fields(tree, result, "curve", "betas")
    for name in ("curve", "betas"):
        (tree / name).put_table(getattr(result, name).to_frame())


def _get_kurtosis(tree: Tree, code: Code) -> LocalKurtosis:
    columns = {name: (tree / name).table().iloc[:, 0] for name in ("curve", "betas")}
    return LocalKurtosis(**columns, **_get_fields(tree))


def _put_groups(tree: Tree, groups: Groups) -> None:
    tree.put_facts(notes=groups.notes, seed=groups.seed)
    (tree / "table").put_table(groups.table)
    (tree / "members").put_many([_tree_of(result) for result in groups.values()])


def _get_groups(tree: Tree, code: Code) -> Groups:
    table = (tree / "table").table()
    results = [_result_of(member, code) for member in (tree / "members").many()]
    fitted = table.index[table["reason"] == ""]
    return Groups(dict(zip(fitted, results, strict=True)), table, **tree.facts())


class _Kind(NamedTuple):
    result: type[Presentable]
    put: Callable[[Tree, Any], None]
    get: Callable[[Tree, Code], Any]


_KINDS = {
    "draws": _Kind(Draws, runs.put_draws, lambda tree, _: runs.get_draws(tree)),
    "comparison": _Kind(Comparison, runs.put_comparison, lambda tree, _: runs.get_comparison(tree)),
    "fit": _Kind(Fit, put_fit, get_fit),
    "mixing": _Kind(MixingFit, _put_mixing, _get_mixing),
    "series": _Kind(Series, _put_series, _get_series),
    "kurtosis": _Kind(LocalKurtosis, _put_kurtosis, _get_kurtosis),
    "groups": _Kind(Groups, _put_groups, _get_groups),
}


def _tree_of(result: Any) -> Tree:
    tree = Tree()
    for name, kind in _KINDS.items():
        if isinstance(result, kind.result):
            tree.put({"superstat_kind": name, "versions": json.dumps(result.versions)})
            kind.put(tree, result)
            return tree
    raise InputError(
        f"save takes a result, such as a Fit or Draws, and then a path. It got a "
        f"{type(result).__name__}. For a table, see ss.export."
    )


def _result_of(tree: Tree, code: Code) -> Any:
    attrs = tree.node.attrs
    result = _KINDS[attrs["superstat_kind"]].get(tree, code)
    oldest = {"superstat": attrs.get("superstat_version")}
    vars(result)["versions"] = json.loads(attrs["versions"]) if "versions" in attrs else oldest
    return result


def save(result: Any, path: str | Path) -> None:
    """Write `result` to `path`. If that fails, a file that was there before is left whole."""
    tree = _tree_of(result)
    tree.put({"superstat_format": FORMAT, "superstat_version": superstat.__version__})
    if isinstance(result, Fit | Series):
        runs.put_for_arviz(tree, result[result.best])
    elif isinstance(result, Comparison):
        runs.put_for_arviz(tree, next(iter(result.draws.values())))
    with replacing(path) as draft:
        draft.write_bytes(tree.as_netcdf())


def load(path: str | Path, local: LocalLaw | None = None, families: Sequence[Family] = ()) -> Any:
    """Read what `save` wrote.

    A file holds no code. So for the risks and curves of a fit that used a potential or a `Family`
    of your own, give them again as `local` and `families`.
    """
    try:
        tree = Tree.read(Path(path).expanduser())
    except FileNotFoundError as error:
        raise InputError(f"There is no file {path}.") from error
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise InputError(f"{path} cannot be read as netCDF: {error}") from error
    attrs = tree.node.attrs
    if "superstat_format" not in attrs:
        raise InputError(f"{path} is a netCDF file, but superstat did not write it.")
    if attrs["superstat_format"] > FORMAT or attrs["superstat_kind"] not in _KINDS:
        raise InputError(
            f"{path} was written by superstat {attrs['superstat_version']}, in a form that "
            f"this version, {superstat.__version__}, does not know. Upgrade superstat."
        )
    given = [families] if isinstance(families, Family) else families
    own = [family for family in given if isinstance(family, Family)]
    try:
        return _result_of(tree, Code(local if isinstance(local, LocalLaw) else None, own))
    except KeyError as error:
        raise InputError(
            f"{path} lacks {error}. Another program may have saved only part of it."
        ) from error
