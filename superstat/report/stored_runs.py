"""Draws and comparisons in a `Tree`."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from superstat.report.stored_fields import StoredFields
from superstat.report.tree import Tree, Variable, free_name
from superstat.sampling.comparison import Comparison
from superstat.sampling.draws import ARVIZ_STAT_NAMES, Draws
from superstat.sampling.quantities import Quantities, featured
from superstat.sampling.tail_curves import exact_cdf

_OWN_STAT_NAMES = {theirs: ours for ours, theirs in ARVIZ_STAT_NAMES.items()}
_RUN = StoredFields(
    *("sampler", "settings", "seed", "warmup", "thin", "gradients", "superchains"),
    *("compile_seconds", "run_seconds"),
)
_RUN_LISTS = StoredFields("sampler_problems", "unjudged", "fixed")
_VERDICT = StoredFields("verdict", "reasons", "p_value", "max_z", "critical_z")
_TABLES = StoredFields("table", "tests", "performance")
_QUANTITIES = StoredFields("labels", "total")


def put_for_arviz(tree: Tree, draws: Draws) -> None:
    for name, group in draws.to_arviz().children.items():
        variables = {k: Variable(v.dims, v.values, v.attrs) for k, v in group.variables.items()}  # type: ignore[arg-type]
        (tree / name).put(group.attrs, variables)


def put_draws(tree: Tree, draws: Draws) -> None:
    put_for_arviz(tree, draws)
    axes = ("row", "column")[: draws.inverse_mass.ndim]
    (tree / "tuning").put(variables={"inverse_mass": Variable(axes, draws.inverse_mass, {})})
    tree.put({name: value for name, value in _RUN.of(draws).items() if value is not None})
    tree.put({name: json.dumps(texts) for name, texts in _RUN_LISTS.of(draws).items()})


def get_draws(tree: Tree) -> Draws:
    attrs, sites = tree.node.attrs, (tree / "posterior").node.variables.values()
    stats = (tree / "sample_stats").arrays()
    facts = {name: np.asarray(value).item() for name, value in _RUN.arguments(attrs).items()}
    facts |= {name: tuple(json.loads(text)) for name, text in _RUN_LISTS.arguments(attrs).items()}
    return Draws(
        sites={site.attrs["site"]: site.data for site in sites if "site" in site.attrs},
        stats={_OWN_STAT_NAMES.get(name, name): x for name, x in stats.items() if x.ndim > 1},
        inverse_mass=(tree / "tuning").arrays()["inverse_mass"],
        **facts,
    )


def put_runs(tree: Tree, runs: Mapping[str, Draws]) -> None:
    places: dict[str, str] = {}
    for name, draws in runs.items():
        places[name] = free_name(name, places.values(), "run")
        put_draws(tree / places[name], draws)
    tree.put_facts(places=places)


def get_runs(tree: Tree) -> dict[str, Draws]:
    return {name: get_draws(tree / place) for name, place in tree.facts()["places"].items()}


def put_comparison(tree: Tree, comparison: Comparison) -> None:
    """An exact law is code, so only its plotted curve is kept."""
    put_runs(tree / "runs", comparison.draws)
    for name, table in _TABLES.of(comparison).items():
        (tree / name).put_table(table)
    for i, group in enumerate(comparison.quantities):
        place = tree / f"quantities/{i}"
        place.put_facts(**_QUANTITIES.of(group))
        if any(group is shown for shown in featured(comparison.quantities)):
            place.put_arrays(**{f"run_{k}": x[:1] for k, x in enumerate(group.series.values())})
        if group.cdf is not None:
            place.put_arrays(exact=np.array(exact_cdf(group)))
    tree.put_facts(**_VERDICT.of(comparison), quantities=len(comparison.quantities))


def _read_off(places: np.ndarray, heights: np.ndarray, points: np.ndarray) -> np.ndarray:
    return np.interp(points, places, heights)


def get_comparison(tree: Tree) -> Comparison:
    facts, comparison = tree.facts(), Comparison.__new__(Comparison)
    vars(comparison).update(_VERDICT.arguments(facts))
    vars(comparison).update(
        {name: (tree / key).table() for key, name in _TABLES.attributes.items()}
    )
    comparison.draws, comparison.quantities = get_runs(tree / "runs"), []
    for i in range(facts["quantities"]):
        place = tree / f"quantities/{i}"
        arrays: Any = place.arrays()
        series = {name: arrays[f"run_{k}"] for k, name in enumerate(comparison.draws) if arrays}
        group = Quantities(series=series, cdf=None, **_QUANTITIES.arguments(place.facts()))
        if "exact" in arrays:
            group = replace(group, cdf=partial(_read_off, *arrays["exact"]))
        comparison.quantities.append(group)
    return comparison
