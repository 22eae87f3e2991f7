"""Results as netCDF files, which xarray and ArviZ also open. `docs/files.md` gives the format."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import superstat
from superstat.errors import InputError
from superstat.fitting.families import Family
from superstat.fitting.family_fits import FamilyFits
from superstat.fitting.free_result import MixingFit
from superstat.fitting.groups import Groups
from superstat.fitting.result import Fit
from superstat.laws.local import LocalLaw
from superstat.report import stored_runs as runs
from superstat.report.files import replacing
from superstat.report.stored_fields import StoredFields
from superstat.report.stored_fits import Code, get_fit, put_fit
from superstat.report.tree import Tree
from superstat.result import Result
from superstat.sampling.comparison import Comparison
from superstat.sampling.draws import Draws
from superstat.series.baseline import Baseline
from superstat.series.jump_outlook import JumpOutlook
from superstat.series.kurtosis import LocalKurtosis
from superstat.series.outlook import Outlook
from superstat.series.result import Series
from superstat.series.score_outlook import ScoreOutlook

FORMAT = 1
_MIXING = StoredFields("beta", "count", "effective_count", "notes", "power", "light_tails")
_SERIES = StoredFields(
    *("local", "count", "log_bayes_factor", "misfits", "explained_away", "notes", "resolution"),
    *("origin", "rounding", "seed", "recorded", "name", "influence"),
    *("ranking", "beta", "autocorrelation"),
    *("dynamics", "dynamics_ranking", "time_scales", "used", "limits", "options"),
    *("is_extended", "autoregression"),
)
_BASELINE = StoredFields(
    *("length", "degree", "frequencies"),
    *("shift_terms", "factor_terms", "shift_average", "factor_average"),
)
_AT_END = ("T", "loc", "phi", "last", "idle", "centre", "blur", "shape")
_JUMPS = StoredFields(*_AT_END, "log_beta", "offset", "now", "fresh")
_SCORES = StoredFields(*_AT_END, "decay", "drive", "noise", "white", "terms", "mean", "covariance")
_KURTOSIS = StoredFields("T", "local", "windows", "count", "shuffled", "curve", "betas")


def _put_mixing(tree: Tree, fit: MixingFit) -> None:
    runs.put_draws(tree, fit.draws)
    _MIXING.put(tree, fit)


def _get_mixing(tree: Tree, code: Code) -> MixingFit:
    return MixingFit(draws=runs.get_draws(tree), **_MIXING.get(tree))


def _put_series(tree: Tree, series: Series) -> None:
    _SERIES.put(tree, series)
    runs.put_runs(tree / "families", series.draws)
    _BASELINE.put(tree / "baseline", series.baseline)
    (tree / "outlooks").put_facts(families=list(series.outlooks))
    for i, outlook in enumerate(series.outlooks.values()):
        (_JUMPS if isinstance(outlook, JumpOutlook) else _SCORES).put(
            tree / f"outlooks/{i}", outlook
        )


def _get_outlook(tree: Tree) -> Outlook:
    fields = _SCORES.get(tree)
    return ScoreOutlook(**fields) if "decay" in fields else JumpOutlook(**_JUMPS.get(tree))


def _get_series(tree: Tree, code: Code) -> Series:
    families = enumerate((tree / "outlooks").facts()["families"])
    return Series(
        draws=runs.get_runs(tree / "families"),
        baseline=Baseline(**_BASELINE.get(tree / "baseline")),
        outlooks={name: _get_outlook(tree / f"outlooks/{i}") for i, name in families},
        **_SERIES.get(tree),
    )


def _get_kurtosis(tree: Tree, code: Code) -> LocalKurtosis:
    found = _KURTOSIS.get(tree)
    return LocalKurtosis(**found | {name: found[name].iloc[:, 0] for name in ("curve", "betas")})


def _put_groups(tree: Tree, groups: Groups) -> None:
    tree.put_facts(notes=groups.notes, seed=groups.seed)
    (tree / "table").put_table(groups.table)
    (tree / "members").put_many([_tree_of(result) for result in groups.values()])


def _get_groups(tree: Tree, code: Code) -> Groups:
    table = (tree / "table").table()
    results = [_result_of(member, code) for member in (tree / "members").many()]
    fitted = table.index[table["reason"] == ""]
    facts = tree.facts()
    return Groups(dict(zip(fitted, results, strict=True)), table, facts["notes"], facts["seed"])


class _StoredKind(NamedTuple):
    result: type[Result]
    put: Callable[[Tree, Any], None]
    get: Callable[[Tree, Code], Result]


_KINDS = {
    "draws": _StoredKind(Draws, runs.put_draws, lambda tree, _: runs.get_draws(tree)),
    "comparison": _StoredKind(
        Comparison, runs.put_comparison, lambda tree, _: runs.get_comparison(tree)
    ),
    "fit": _StoredKind(Fit, put_fit, get_fit),
    "mixing": _StoredKind(MixingFit, _put_mixing, _get_mixing),
    "series": _StoredKind(Series, _put_series, _get_series),
    "kurtosis": _StoredKind(LocalKurtosis, _KURTOSIS.put, _get_kurtosis),
    "groups": _StoredKind(Groups, _put_groups, _get_groups),
}


def _tree_of(result: Result) -> Tree:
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


def _result_of(tree: Tree, code: Code) -> Result:
    attrs = tree.node.attrs
    result = _KINDS[attrs["superstat_kind"]].get(tree, code)
    oldest = {"superstat": attrs.get("superstat_version")}
    vars(result)["versions"] = json.loads(attrs["versions"]) if "versions" in attrs else oldest
    return result


def save(result: Result, path: str | Path) -> None:
    """Write `result` to `path`. If that fails, a file that was there before is left whole."""
    tree = _tree_of(result)
    tree.put({"superstat_format": FORMAT, "superstat_version": superstat.__version__})
    if isinstance(result, FamilyFits):
        runs.put_for_arviz(tree, result[result.best])
    elif isinstance(result, Comparison):
        runs.put_for_arviz(tree, next(iter(result.draws.values())))
    with replacing(path) as draft:
        draft.write_bytes(tree.as_netcdf())


def load(
    path: str | Path, local: LocalLaw | None = None, families: Sequence[Family] = ()
) -> Result:
    """Read what `save` wrote. The file decides the class; a subclass comes back as its base.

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
    except (KeyError, TypeError) as error:  # The second is a class that misses an argument.
        raise InputError(
            f"{path} lacks a part ({error}). Another program may have saved only part of it."
        ) from error
