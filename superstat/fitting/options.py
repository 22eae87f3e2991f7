"""What a fit was asked for, checked; and the models and modes that follow from it."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np
from numpyro.distributions import Distribution

from superstat.data.compressed import CompressedData
from superstat.data.options import DataOptions
from superstat.data.reading import CheckedOptions
from superstat.errors import InputError
from superstat.fitting.families import (
    MIXTURES,
    STRETCHED,
    UNMIXED,
    FamiliesArgument,
    Family,
    Peak,
    PriorsArgument,
    Scales,
    choose_families,
    priors_by_family,
)
from superstat.fitting.local_laws import check_values, choose_local, support_of
from superstat.fitting.mode import Mode, NoStart, find_mode
from superstat.fitting.model import FamilyModel
from superstat.laws.local import Gaussian, LocalLaw

# In nats, between rounding rules. A law with a cusp can look like data that were rounded down, so
# it must win by more before it decides the rule.
_TIE, _CLEAR, _HANDICAP = 0.25, 3.0, 3.0
_COARSE = 1e-3  # Of the spread. Under a finer step no rounding rule could matter.
_MIDDLE_SHARES = np.linspace(0.15, 0.85, 8)
_SCAN, _REACHES = np.linspace(-1, 1, 48), (600.0, 26.0, 1.1)  # In log β, about the best so far.


@dataclass(frozen=True)
class FitOptions:
    local: LocalLaw
    free_loc: bool
    families: list[Family]
    priors: PriorsArgument
    call: uuid.UUID = field(default_factory=uuid.uuid4)

    @classmethod
    def of(
        cls,
        local: str | LocalLaw | None,
        families: FamiliesArgument = None,
        priors: PriorsArgument = None,
    ) -> Self:
        law = choose_local(local)
        support, offered = support_of(law), MIXTURES | {UNMIXED.name: UNMIXED}
        if isinstance(law, Gaussian) or not (support.start is None or support.is_discrete):
            offered[STRETCHED.name] = STRETCHED
        free_loc = isinstance(local, str) and isinstance(law, Gaussian)
        return cls(law, free_loc, choose_families(families, offered), priors)

    @property
    def peak(self) -> float | None:
        """Where mixing can make the density as high as it likes, if that is known."""
        if isinstance(self.local, Gaussian):
            return None if self.free_loc else float(self.local.loc)
        return support_of(self.local).start

    def reading(self, options: DataOptions, has_clusters: bool) -> CheckedOptions:
        support = support_of(self.local)
        check = partial(check_values, support, self.local.name)
        reading = options.checked(support, self.peak, has_clusters)
        drops = reading.drop_stuck and isinstance(self.local, Gaussian)
        return replace(reading, check=check, drop_stuck=drops, trusts_ties=not reading.drop_stuck)

    def models(self, record: CompressedData) -> dict[str, FamilyModel]:
        """Of the families that were asked for."""
        scales, chosen = Scales(0.0, record.centre, record.spread), self.chosen_priors()
        peak = Peak(self.peak or 0.0, 0.7 * record.spread / record.count**0.5)
        for family in self.families:  # XLA then works on each while Python traces the next.
            _ = self._model(family, scales, peak, chosen[family.name]).executable
        log_beta = _typical_log_beta(self._model(UNMIXED, scales, peak, {}), record)
        scales = scales._replace(log_beta=log_beta)
        return {one.name: self._model(one, scales, peak, chosen[one.name]) for one in self.families}

    def chosen_priors(self) -> dict[str, dict[str, Distribution]]:
        """The user's, by family."""
        blank = Scales(0.0, 0.0, 1.0), Peak(0.0, 1.0)
        families = self.families if self.priors is not None else []
        names = {one.name: self._model(one, *blank, {}).traced_names() for one in families}
        return {one.name: {} for one in self.families} | priors_by_family(self.priors, names)

    def _model(self, family: Family, scales: Scales, peak: Peak, chosen: dict) -> FamilyModel:
        return FamilyModel(
            family, self.local, scales, self.free_loc, peak, chosen, False, self.call
        )

    def modes(
        self,
        models: Mapping[str, FamilyModel],
        record: CompressedData,
        rounding: str,
        notes: list[str],
    ) -> tuple[CompressedData, dict[str, Mode]]:
        """Under one rounding rule for all. Families that cannot give the values are left out."""
        modes = _modes(models, record, {})
        if not modes:
            raise InputError(
                f"Under {self.local!r}, no family gives all of these values any probability. Check "
                "the local law and the priors."
            )
        notes += [
            f"{name} is left out: no start was found at which it gives all the values."
            for name in models
            if name not in modes
        ]
        step = max((one.gaps.min() for one in record.groups if one.is_rounded), default=0.0)
        if rounding != "auto" or step < _COARSE * record.spread:
            return record, modes
        if self.peak is None or not record.xmin <= self.peak <= record.xmax:
            notes.append(
                "These data cannot tell the rounding rule, so it is taken as nearest. If it was "
                "not, set rounding=."
            )
            return record, modes

        tried = {"nearest": modes}
        for rule in ["down"] if record.has_value_at_start else ["down", "up"]:
            tried[rule] = _modes(models, replace(record, rounding=rule), modes)
        heights = {rule: _height(found) for rule, found in tried.items()}
        if (
            record.may_have_floor
            and record.support.start is not None
            and _starts_one_step_up(record)
        ):
            # No count can tell this floor from a steep law that was rounded up. The likelihood can.
            floors = [replace(record.with_floor(), rounding=rule) for rule in ("nearest", "down")]
            fitted = [(floored, _modes(models, floored, modes)) for floored in floors]
            floored, raised = max(fitted, key=lambda pair: _height(pair[1]))
            if (lead := _height(raised) - max(heights.values())) > _CLEAR:
                notes.append(
                    f"The values of {record.nodes.min():.12g} are fitted as censored: those that "
                    f'would round to less, under the rule "{floored.rounding}", seem to have been '
                    f"raised to that floor. This beats any rounding rule alone by {lead:,.1f} "
                    'nats. floor="none" takes them as they are.'
                )
                return floored, raised
        best, second = sorted(heights, key=lambda rule: -heights[rule])[:2]
        lead = heights[best] - heights[second]
        if heights[best] - heights["nearest"] < _TIE:
            best = "nearest"
        if lead < _CLEAR:
            notes.append(
                f'The rounding rule is taken as "{best}", but the likelihood can hardly tell. If '
                "you know it, set rounding=."
            )
        else:
            notes.append(f'The rounding rule is "{best}": it beats "{second}" by {lead:,.1f} nats.')
        return replace(record, rounding=best), tried[best]


def _modes(
    models: Mapping[str, FamilyModel], record: CompressedData, near: Mapping[str, Mode]
) -> dict[str, Mode]:
    found = {}
    for name, model in models.items():
        try:
            found[name] = find_mode(model, record, near[name].position if name in near else None)
        except NoStart:
            continue
    return found


def _height(modes: Mapping[str, Mode]) -> float:
    heights = (
        mode.log_likelihood - (_HANDICAP if mode.likelihood.model.family.has_cusp else 0.0)
        for mode in modes.values()
    )
    return max(heights, default=-np.inf)


def _starts_one_step_up(record: CompressedData) -> bool:
    [first] = record.recordings[0].beside(np.array([record.support.low]), 1, strictly=True)
    return bool(np.isclose(record.nodes.min(), first, rtol=1e-6, atol=0))


def _typical_log_beta(unmixed: FamilyModel, record: CompressedData) -> float:
    """Of greatest likelihood for the middle of the values, which outliers cannot move."""
    usable = record.nodes != record.centre
    nodes, counts = record.nodes[usable], record.counts[usable]
    rising = nodes.argsort(kind="stable")
    totals = counts[rising].cumsum()
    points = nodes[rising[totals.searchsorted(_MIDDLE_SHARES * totals[-1])]]
    points = np.maximum(points, 1.0) if record.support.is_discrete else points
    best, positions = 0.0, np.zeros((len(_SCAN), unmixed.size))
    for reach in _REACHES:
        positions[:, 0] = best + reach * _SCAN
        logs = np.fmax(unmixed.evaluate(positions, points)[0], -1e300).sum(axis=1)
        best = positions[top := logs[1:-1].argmax() + 1, 0]
    before, here, after = logs[top - 1 : top + 2]
    bend = 2 * here - before - after
    shift = (after - before) / (2 * bend) if bend > abs(after - before) else 0.0
    return float(best + shift * (positions[1, 0] - positions[0, 0]))
