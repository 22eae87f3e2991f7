"""Draws and comparisons in a `Tree`."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from superstat.report.tree import Tree, Variable, free_name
from superstat.sampling.comparison import Comparison
from superstat.sampling.draws import ARVIZ_STAT_NAMES, RUN_FACTS, Draws
from superstat.sampling.quantities import Quantities, featured

_OWN_STAT_NAMES = {theirs: ours for ours, theirs in ARVIZ_STAT_NAMES.items()}
_VERDICT = ("verdict", "reasons", "p_value", "max_z", "critical_z")
_TABLES = ("table", "tests", "performance")


def put_for_arviz(tree: Tree, draws: Draws) -> None:
    for name, group in draws.to_arviz().children.items():
        variables = {k: Variable(v.dims, v.values, v.attrs) for k, v in group.variables.items()}  # type: ignore[arg-type]
        (tree / name).put(group.attrs, variables)


def put_draws(tree: Tree, draws: Draws) -> None:
    put_for_arviz(tree, draws)
    axes = ("row", "column")[: draws.inverse_mass.ndim]
    (tree / "tuning").put(variables={"inverse_mass": Variable(axes, draws.inverse_mass, {})})
    lists = {name: json.dumps(getattr(draws, name)) for name in ("sampler_problems", "unjudged")}
    nesting = {"superchains": draws.superchains} if draws.superchains else {}
    tree.put({name: getattr(draws, name) for name in RUN_FACTS} | lists | nesting)


def get_draws(tree: Tree) -> Draws:
    attrs, sites = tree.node.attrs, (tree / "posterior").node.variables.values()
    stats = (tree / "sample_stats").arrays()
    return Draws(
        sites={site.attrs["site"]: site.data for site in sites if "site" in site.attrs},
        stats={_OWN_STAT_NAMES.get(name, name): x for name, x in stats.items() if x.ndim > 1},
        inverse_mass=(tree / "tuning").arrays()["inverse_mass"],
        sampler_problems=tuple(json.loads(attrs.get("sampler_problems", "[]"))),
        unjudged=tuple(json.loads(attrs.get("unjudged", "[]"))),
        **{
            name: np.asarray(attrs[name]).item()
            for name in (*RUN_FACTS, "superchains")
            if name in attrs
        },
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
    from superstat.report.sampler_plots import exact_cdf

    put_runs(tree / "runs", comparison.draws)
    for name in _TABLES:
        (tree / name).put_table(getattr(comparison, name))
    for i, group in enumerate(comparison.quantities):
        place = tree / f"quantities/{i}"
        place.put_facts(labels=group.labels, total=group.total)
        if any(group is shown for shown in featured(comparison.quantities)):
            place.put_arrays(**{f"run_{k}": x[:1] for k, x in enumerate(group.series.values())})
        if group.cdf is not None:
            place.put_arrays(exact=np.array(exact_cdf(group)))
    facts = {name: getattr(comparison, name) for name in _VERDICT}
    tree.put_facts(**facts, quantities=len(comparison.quantities))


def _read_off(places: np.ndarray, heights: np.ndarray, points: np.ndarray) -> np.ndarray:
    return np.interp(points, places, heights)


def get_comparison(tree: Tree) -> Comparison:
    facts, comparison = tree.facts(), Comparison.__new__(Comparison)
    vars(comparison).update({name: facts[name] for name in _VERDICT})
    vars(comparison).update({name: (tree / name).table() for name in _TABLES})
    comparison.draws, comparison.quantities = get_runs(tree / "runs"), []
    for i in range(facts["quantities"]):
        place = tree / f"quantities/{i}"
        arrays: Any = place.arrays()
        series = {name: arrays[f"run_{k}"] for k, name in enumerate(comparison.draws) if arrays}
        group = Quantities(series=series, cdf=None, **place.facts())
        if "exact" in arrays:
            group = replace(group, cdf=partial(_read_off, *arrays["exact"]))
        comparison.quantities.append(group)
    return comparison
