"""Results as netCDF files, which xarray and ArviZ also open. `docs/files.md` gives the format."""

import json
import uuid
from pathlib import Path

import numpy as np
import xarray as xr

import superstat
from superstat.errors import InputError
from superstat.sampling.draws import ARVIZ_STAT_NAMES, RUN_FACTS, Draws

FORMAT = 1


def save(result: Draws, path: str | Path) -> None:
    """Write `result` to `path`. If that fails, a file that was there before is left whole."""
    if not isinstance(result, Draws):
        raise InputError(
            f"save takes Draws, not {type(result).__name__}. A comparison's are in its .draws."
        )
    tree = result.to_arviz()
    axes = ("row", "column")[: result.inverse_mass.ndim]
    tree["tuning"] = xr.Dataset({"inverse_mass": (axes, result.inverse_mass)})
    tree.attrs = {name: getattr(result, name) for name in RUN_FACTS} | {
        "sampler_problems": json.dumps(result.sampler_problems),
        "unjudged": json.dumps(result.unjudged),
        "superstat_format": FORMAT,
        "superstat_kind": "draws",
        "superstat_version": superstat.__version__,
    }
    path = Path(path).resolve()
    draft = path.with_name(f".{uuid.uuid4().hex}.nc")
    try:
        tree.to_netcdf(draft, engine="h5netcdf")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | Path) -> Draws:
    """Read what `save` wrote."""
    try:
        tree = xr.load_datatree(Path(path), engine="h5netcdf")
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as netCDF: {error}") from error
    version = tree.attrs.get("superstat_format")
    if version is None:
        raise InputError(f"{path} is a netCDF file, but superstat did not write it.")
    if version > FORMAT or tree.attrs["superstat_kind"] != "draws":
        raise InputError(
            f"{path} was written by superstat {tree.attrs['superstat_version']}, in a form that "
            f"this version, {superstat.__version__}, does not know. Upgrade superstat."
        )
    own_names = {theirs: ours for ours, theirs in ARVIZ_STAT_NAMES.items()}
    stats = {str(name): stat.to_numpy() for name, stat in tree["sample_stats"].data_vars.items()}
    return Draws(
        sites={site.attrs["site"]: site.values for site in tree["posterior"].data_vars.values()},
        stats={own_names.get(name, name): stat for name, stat in stats.items()},
        inverse_mass=np.asarray(tree["tuning/inverse_mass"]),
        sampler_problems=tuple(json.loads(tree.attrs.get("sampler_problems", "[]"))),
        unjudged=tuple(json.loads(tree.attrs.get("unjudged", "[]"))),
        **{name: np.asarray(tree.attrs[name]).item() for name in RUN_FACTS},
    )
