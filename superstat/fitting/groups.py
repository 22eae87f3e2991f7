"""`Groups`: a fit for each label, and one table of them all."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from superstat.data.columns import counted
from superstat.errors import InputError
from superstat.fitting.family_fits import FamilyFits
from superstat.fitting.result import Fit
from superstat.fitting.wording import interval_text, notes_as_lines, wrapped
from superstat.intervals import INTERVAL_COLUMNS, median_interval
from superstat.result import ResultMapping

if TYPE_CHECKING:
    import pandas as pd

_ENDS = ("", "_lower", "_upper")
_ESTIMATES = ("T", "q", "b", "q_mixing")
_VERDICTS = ("has_mixing", "has_time_scale", "adequate", "converged", "chi2_adequate")
_FACTS = ("effective_count", "resolution", "rounding")
_ABSENT = object()
Member = TypeVar("Member", bound=FamilyFits)
_PRINTED_ROWS, _PRINTED_REASONS, _LONGEST_LABEL = 16, 3, 24


def row_of(result: FamilyFits) -> dict[str, Any]:
    best, *_ = plausible = result.plausible
    row = {"count": result.count, "best": best, "plausible": ", ".join(plausible)}
    # A `Fit` has some of these, and a `Series` others.
    found = {name: getattr(result, name, _ABSENT) for name in (*_VERDICTS, *_FACTS)}
    row |= {name: value for name, value in found.items() if value is not _ABSENT}
    has_q = "q" in result.get("chi2", ())
    if has_q and isinstance(result, Fit):
        row["chi2_adequate"] = result.is_adequate("chi2")
    sites = {"q": "chi2", "b": "chi2"} if has_q else {"q_mixing": best}
    sites |= {"T": best} if row.get("has_time_scale") else {}
    for name, family in sites.items():
        if name in result[family]:
            ends = median_interval(result[family][name]).tolist()
            row |= zip((name + end for end in _ENDS), ends, strict=True)
    return row | {"reason": ""}


def table_of(rows: list[dict[str, Any]], labels: "pd.Index") -> "pd.DataFrame":
    import pandas as pd

    table = pd.DataFrame(rows, labels)
    estimates = [name + end for name in _ESTIMATES for end in _ENDS]
    wanted = ["count", *estimates, "best", "plausible", *_VERDICTS, *_FACTS, "reason"]
    # Where every group failed, a script still finds the usual columns.
    usual = () if "best" in table else ("q", "q_lower", "q_upper", "best", "adequate", "converged")
    table = table.reindex(columns=[name for name in wanted if name in table or name in usual])
    return table.astype({name: "boolean" for name in _VERDICTS if name in table})


def notes_on(results: list[FamilyFits]) -> list[str]:
    """What the fits' own notes say, in sum."""
    notes, steps = [], [one.resolution for one in results if one.resolution]
    if steps:
        low, high = f"{min(steps):.6g}", f"{max(steps):.6g}"
        sizes = f"a step of {low}" if low == high else f"steps from {low} to {high}"
        notes.append(f"In {counted(len(steps), 'group')} the values have {sizes}.")
    if dependent := [one for one in results if isinstance(one, Fit) and one.dependent]:
        factor = max(one.count / one.effective_count for one in dependent) ** 0.5
        notes.append(
            f"In {counted(len(dependent), 'group')} the errors allow for dependence, which widens "
            f"them up to {factor:.1f} times. The full table has each group's effective_count."
        )
    return notes


def _printable(label: Hashable) -> str:
    text = str(label) if str(label).isprintable() else repr(label)
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


@dataclass(frozen=True, eq=False, repr=False)
class Groups(ResultMapping[Hashable, Member]):
    """A mapping from the labels of the groups that were fitted to their `Fit` or `Series`.

    Attributes:
        table: A row for every group. `q` and `b` are the χ² family's, and `T` and `q_mixing` the
            best one's; each is a median, with a 95% interval. `reason` says why a group was not
            fitted, and is else empty.
    """

    results: dict[Hashable, Member]
    table: "pd.DataFrame"
    notes: list[str]
    seed: int

    title = "Fits by group"
    plots: ClassVar = {"estimates": "by_group"}

    def __getitem__(self, label: Hashable) -> Member:
        if label in self.results:
            return self.results[label]
        if label in self.failures:
            raise KeyError(f"The group {label!r} was not fitted. {self.failures[label]}")
        raise KeyError(f"There is no group {label!r}. Some are {list(self)[:8]}.")

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    @property
    def name(self) -> str:
        """Of the column of labels."""
        return str(self.table.index.name)

    @property
    def failures(self) -> dict[Hashable, str]:
        """Why each of the other groups was not fitted."""
        return {label: reason for label, reason in self.table["reason"].items() if reason}

    @property
    def problems(self) -> list[str]:
        # The table spares the other groups their diagnostics.
        doubted = [
            label for label, is_sound in self.table["converged"].dropna().items() if not is_sound
        ]
        return [f"{label}, {problem}" for label in doubted for problem in self[label].problems]

    @property
    def converged(self) -> bool:
        """Whether the draws of all the groups that were fitted can be trusted."""
        return bool(self.table["converged"].all()) if self.results else True

    def can_plot(self, kind: str) -> bool:
        return super().can_plot(kind) and not self.estimates().empty

    def tables(self) -> "dict[str, pd.DataFrame]":
        return {"groups": self.table.copy()}

    def estimates(self, parameter: str | None = None, family: str | None = None) -> "pd.DataFrame":
        """The `median`, `lower` and `upper` of one parameter, in the groups that have it.

        `sound` marks those whose family is adequate and converged. The default parameter is the
        first of T, q and q_mixing in `table`; its family is chi2 for q and b, else the best.
        """
        import pandas as pd

        first = next((name for name in _ESTIMATES if name in self.table), "q")
        name, rows = parameter or first, {}
        for label, result in self.items():
            own = family or ("chi2" if name in ("q", "b") else result.best)
            if name in result.get(own, ()) and (
                name != "T" or getattr(result, "has_time_scale", True)
            ):
                adequate = result.is_adequate(own) if isinstance(result, Fit) else result.adequate
                rows[label] = [
                    *median_interval(result[own][name]),
                    adequate and result[own].converged,
                ]
        if (parameter or family) and not rows:
            raise InputError(
                f"No group has an estimate of {name!r} under {family or 'its best family'}."
            )
        index = pd.Index(list(rows), name=self.name, tupleize_cols=False)
        table = pd.DataFrame(list(rows.values()), index, [*INTERVAL_COLUMNS, "sound"])
        return table.rename_axis(columns=name)

    @property
    def conclusion(self) -> str:
        table = self.table[self.table["reason"] == ""]
        sentences = [f"{len(self):,} of {counted(len(self.table), 'group')} fitted."]
        if not self.results:
            return sentences[0]
        if not self.converged:
            sentences.append(
                f"NOT CONVERGED in {(~table['converged']).sum():,}: do not trust those."
            )
        if swayed := [label for label, one in self.items() if one.influence]:
            some = f"{len(swayed):,}, such as " * (len(swayed) > 1) + _printable(swayed[0])
            sentences.append(
                f"In {some}, an extreme value moves the "
                "estimate by more than its interval; the group's own fit gives both figures."
            )
        if "has_time_scale" in table:
            sentences.append(f"β has a time scale in {table['has_time_scale'].sum():,}.")
        elif table["has_mixing"].notna().any():
            sentences.append(f"The data need a fluctuating β in {table['has_mixing'].sum():,}.")
        for name in ("T", "q"):
            if name in table and len(medians := table[name].dropna()) > 1:
                start = "Under chi2, q" if name == "q" else "T"
                sentences.append(f"{start} runs from {medians.min():.4g} to {medians.max():.4g}.")
        if misses := (~table["adequate"]).sum():
            sentences.append(f"Even the best family misses the data in {misses:,}.")
        return " ".join(sentences)

    def to_dict(self) -> dict[str, Any]:
        """Each group's `label`, and its own result's values or the `reason` that it has none."""
        groups = [
            {"label": label if isinstance(label, int | float | str) else str(label)}
            | ({"reason": reason} if reason else self[label].to_dict())
            for label, reason in self.table["reason"].items()
        ]
        facts = self._values("conclusion", "converged", "problems", "notes", "seed")
        return facts | {"count": sum(one.count for one in self.values()), "groups": groups}

    def __repr__(self) -> str:
        import pandas as pd

        table = self.table[self.table["reason"] == ""].iloc[:_PRINTED_ROWS]
        lines = [wrapped(self.conclusion)]
        if self.results:
            columns = {"count": [f"{count:,}" for count in table["count"]]}
            for name in (name for name in ("T", "q", "q_mixing") if name in table):
                ends = table[[name + end for end in _ENDS]].to_numpy()
                columns[name] = ["" if np.isnan(row[0]) else interval_text(*row) for row in ends]
            columns["best"] = list(table["best"])
            for name in (
                name for name in ("adequate", "chi2_adequate", "converged") if name in table
            ):
                columns[name] = ["yes" if flag else "no" for flag in table[name]]
            if self.converged:
                del columns["converged"]
            if columns.get("chi2_adequate") == columns["adequate"]:
                del columns["chi2_adequate"]
            lines += ["", pd.DataFrame(columns, list(map(_printable, table.index))).to_string()]
        if len(self) > len(table):
            lines.append(f"... and {len(self) - len(table):,} more in the full table")
        failures = [
            f"{_printable(label)} is not fitted. {why}" for label, why in self.failures.items()
        ]
        if (more := len(failures) - _PRINTED_REASONS) > 0:
            failures[_PRINTED_REASONS:] = [f"The table has the reasons of {more:,} more."]
        return "\n".join([*lines, *notes_as_lines([*failures, *self.notes])])
