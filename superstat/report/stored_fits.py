"""A `Fit` in a `Tree`. Its laws are stored by name and parameters, never as code."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from superstat.compiling import float64_on_cpu
from superstat.data.bins import BinScale
from superstat.data.compressed import CompressedData, Group, Support
from superstat.data.lattice import RoundingGrid
from superstat.data.recording import Recording
from superstat.errors import InputError
from superstat.fitting.families import MIXTURES, REFERENCE_MODELS, Family, Peak, Scales
from superstat.fitting.family_table import FamilyTable
from superstat.fitting.local_laws import arguments_of
from superstat.fitting.model import FamilyModel
from superstat.fitting.result import Fit
from superstat.laws import local as laws
from superstat.report.stored_fields import StoredFields
from superstat.report.stored_runs import get_runs, put_runs
from superstat.report.tree import Tree

_FIT = StoredFields(
    *("has_mixing", "light_tails", "dependent", "effective_count", "likelihood_error", "notes"),
    *("seed", "name", "influence"),
)
_RECORD = StoredFields("xmin", "xmax", "centre", "spread", "offered", "rounding")
_SUPPORT = StoredFields("low", "high", "is_discrete")
_AXIS = StoredFields("centre", "floor")
_GRID = StoredFields("step", "offset", "slack")
_GROUP = StoredFields("source", "is_rounded", "side")
_GROUP_ARRAYS = StoredFields("nodes", "weights", "gaps")
_SCALES = StoredFields("log_beta", "centre", "spread")
_PEAK = StoredFields("place", "blur")
_OWN_FAMILIES = MIXTURES | REFERENCE_MODELS


@dataclass(frozen=True)
class Code:
    """What the user gave back to `load`. The fits of one call share its tracing."""

    local: laws.LocalLaw | None = None
    families: Sequence[Family] = ()
    call: uuid.UUID = field(default_factory=uuid.uuid4)


def _put_record(tree: Tree, record: CompressedData) -> None:
    tree.put_facts(
        **_RECORD.of(record),
        hole=record.hole,
        is_histogram=record.is_histogram,
        support=_SUPPORT.of(record.support),
        axis=_AXIS.of(record.axis),
        recordings=[
            {"lattice": one.lattice and _GRID.of(one.lattice), "digits": one.digits}
            for one in record.recordings
        ],
        groups=[_GROUP.of(group) for group in record.groups],
    )
    tree.put_arrays(cuts=record.cuts)
    for i, group in enumerate(record.groups):
        tree.put_arrays(**{f"{name}_{i}": x for name, x in _GROUP_ARRAYS.of(group).items()})


def _get_record(tree: Tree) -> CompressedData:
    facts, arrays, groups = tree.facts(), tree.arrays(), []
    for i, group in enumerate(facts["groups"]):
        own: dict[str, Any] = {
            name: arrays[f"{key}_{i}"] for key, name in _GROUP_ARRAYS.attributes.items()
        }
        groups.append(Group(**own, **_GROUP.arguments(group)))
    return CompressedData(
        groups=tuple(groups),
        recordings=tuple(
            Recording(
                one["lattice"] and RoundingGrid(**_GRID.arguments(one["lattice"])), one["digits"]
            )
            for one in facts["recordings"]
        ),
        support=Support(**_SUPPORT.arguments(facts["support"])),
        axis=BinScale(**_AXIS.arguments(facts["axis"])),
        cuts=arrays["cuts"],
        hole=facts["hole"] and tuple(facts["hole"]),
        # In the first files, values always come in several batches.
        is_histogram=facts.get("is_histogram", len(groups[0].weights) == 1),
        **_RECORD.arguments(facts),
    )


def _describe_law(local: laws.LocalLaw | str) -> dict[str, Any]:
    arguments = arguments_of(local)
    return {
        "name": str(local) if arguments is None else type(local).__name__,
        "arguments": arguments,
    }


def _probe(model: FamilyModel, positions: np.ndarray, record: CompressedData) -> np.ndarray:
    """Log densities at the first draw, by which a user's code is known again."""
    nodes = record.nodes[np.linspace(1, len(record.nodes) - 1, 5).astype(int)]
    with float64_on_cpu():
        return model.evaluate(positions[0, :1], nodes)[0][0]


def put_fit(tree: Tree, fit: Fit) -> None:
    law, models = _describe_law(fit.local), dict(fit.absent)
    for name, (model, positions) in fit.posteriors.items():
        is_own = name in _OWN_FAMILIES and law["arguments"] is not None
        models[name] = {
            "scales": _SCALES.of(model.scales),
            "peak": _PEAK.of(model.peak),
            "free_loc": model.free_loc,
            "has_own_priors": bool(model.chosen) or name in fit.lost_priors,
            "probe": None if is_own else _probe(model, positions, fit.record),
        }
    tree.put_facts(**_FIT.of(fit), local=law, models=models)
    put_runs(tree / "families", fit.draws)
    _put_record(tree / "record", fit.record)
    (tree / "ranking").put_table(fit.ranking)
    (tree / "tail_check").put_table(fit.tail_check)
    # Priors are code too, so the one table that needs them is made now.
    has_own_priors = "chi2" in fit.posteriors and fit.posteriors["chi2"][0].chosen
    if has_own_priors or "q_by_threshold" in vars(fit):
        (tree / "q_by_threshold").put_table(fit.q_by_threshold)


def _get_law(described: dict[str, Any], code: Code) -> laws.LocalLaw | str:
    name, arguments = described["name"], described["arguments"]
    if arguments is None or name not in laws.__all__ or getattr(laws, name).argument_names is None:
        return code.local or name
    return getattr(laws, name)(**arguments)


def get_fit(tree: Tree, code: Code) -> Fit:
    facts, draws, record = tree.facts(), get_runs(tree / "families"), _get_record(tree / "record")
    local, posteriors, absent = _get_law(facts["local"], code), {}, {}
    families = {family.name: family for family in code.families} | _OWN_FAMILIES
    for name in draws:
        stored = facts["models"][name]
        if isinstance(local, str) or name not in families:
            absent[name] = stored
            continue
        model = FamilyModel(
            family=families[name],
            local=local,
            scales=Scales(**_SCALES.arguments(stored["scales"])),
            free_loc=stored["free_loc"],
            peak=Peak(**_PEAK.arguments(stored["peak"])),
            chosen={},
            direct=True,
            call=code.call,
        )
        with float64_on_cpu():
            is_same = set(names := model.traced_names()) <= set(draws[name])
        if is_same:
            posteriors[name] = model, np.stack([draws[name][k] for k in names], axis=-1)
        if is_same and stored["probe"] is not None:
            found = _probe(*posteriors[name], record)
            is_same = np.allclose(found, stored["probe"], rtol=1e-6, atol=1e-6, equal_nan=True)
        if not is_same:
            raise InputError(
                f"With the local law or the family that was given, {name!r} is not the law that "
                "was fitted. Give those of the original call, or leave them out."
            )
    fit = Fit(
        draws=draws,
        ranked=FamilyTable.of((tree / "ranking").table()),
        checked=FamilyTable.of((tree / "tail_check").table()),
        local=local,
        record=record,
        posteriors=posteriors,
        absent=absent,
        # The first files do not say. They hold that table wherever χ² had priors of the user's.
        lost_priors=tuple(
            name
            for name, stored in facts["models"].items()
            if stored.get("has_own_priors", name != "chi2" or "q_by_threshold" in tree)
        ),
        **_FIT.arguments(facts),
    )
    if "q_by_threshold" in tree:
        vars(fit)["q_by_threshold"] = (tree / "q_by_threshold").table()
    return fit
