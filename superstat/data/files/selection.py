"""From files and a user's choice of column, rows and transform, to the values to fit."""

import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from superstat.data.files import times as clock
from superstat.data.files.cells import Format
from superstat.data.files.codes import likely_code, marked
from superstat.data.files.table import Table
from superstat.data.lattice import find_lattice
from superstat.data.prepare import counted
from superstat.errors import InputError


@dataclass(frozen=True)
class Selection:
    """The fields are the options of the command line."""

    column: str | None = None
    missing: Sequence[str] = ()
    where: str | None = None
    diff: int | None = None
    log_returns: bool = False
    waiting_times: bool = False
    unit: str = "hours"
    time: str | None = None
    time_format: str | None = None
    cluster: str | None = None
    keep_gaps: bool = False  # For a series, whose values must be evenly spaced.
    form: Format = field(default_factory=Format)

    def __post_init__(self) -> None:
        if (self.diff is not None) + self.log_returns + self.waiting_times > 1:
            raise InputError("Give only one of --diff, --log-returns and --waiting-times.")
        if self.unit not in clock.UNITS:
            raise InputError(f"--unit must be one of {', '.join(clock.UNITS)}.")
        if self.form.decimal not in (None, ".", ","):
            raise InputError("--decimal must be a point or a comma.")

    @property
    def codes(self) -> list[float]:
        found = []
        for word in self.missing:
            with suppress(ValueError):
                found.append(float(word.replace(",", ".")))
        return [code for code in found if np.isfinite(code)]

    @property
    def lag(self) -> int:
        return self.diff or int(self.log_returns)


class Selected(NamedTuple):
    values: np.ndarray
    cluster: np.ndarray | None
    are_rounded_differences: bool
    rows: dict[str, int]  # How many were "read", "filtered" out and "missing".
    notes: list[str]
    unit: float = 1.0  # Of waiting times, in that of one file's values.


def select(paths: Sequence[Path], choice: Selection) -> Selected:
    """The path "-" is standard input. No difference reaches from one file into the next."""
    parts = []
    for path in paths:
        try:
            with TemporaryDirectory() as folder:
                parts.append(_from_file(_on_disk(path, Path(folder)), choice))
        except InputError as error:
            name = "Standard input" if str(path) == "-" else path
            raise InputError(f"{name}: {error}") from error
    values = np.concatenate([part.values for part in parts])
    labels = [part.cluster for part in parts if part.cluster is not None]
    cluster = np.concatenate(labels) if labels else None
    rows = {name: sum(part.rows[name] for part in parts) for name in parts[0].rows}
    notes = [
        f"{counted(rows['read'], 'row')} read"
        + f", {rows['filtered']:,} left out by --where" * bool(choice.where)
        + f", {rows['missing']:,} with no value.",
        *dict.fromkeys(note for part in parts for note in part.notes),
    ]
    if choice.waiting_times:
        order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
        values, cluster = np.diff(values[order]), _part(cluster, order[1:])
        values /= parts[0].unit
    return Selected(values, cluster, all(p.are_rounded_differences for p in parts), rows, notes)


def _part(labels: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
    return None if labels is None else labels[rows]


def _on_disk(path: Path, folder: Path) -> Path:
    """A pipe can be read only once."""
    if str(path) != "-" and not path.exists():
        raise InputError("There is no such file.")
    if path.is_dir():
        raise InputError("It is a folder. Name the files in it.")
    if str(path) == "-" or not path.is_file():
        with (folder / "input").open("wb") as copy:
            if str(path) == "-":
                shutil.copyfileobj(sys.stdin.buffer, copy)
            else:
                copy.write(path.read_bytes())
        path = folder / "input"
    if not path.stat().st_size:
        raise InputError("It is empty.")
    return path


def _from_file(path: Path, choice: Selection) -> Selected:
    table = Table(path, choice.form, choice.column, choice.missing)
    dated = [i for i in range(len(table.names)) if table.holds_times(i)]
    numeric = [i for i in table.valued if i not in dated]
    index = table.index_of(
        choice.column, "--column", dated or numeric if choice.waiting_times else numeric
    )
    notes, kept = table.notes, np.ones(table.length, bool)
    if choice.where:
        kept = table.matching(choice.where, choice.codes)
        if not kept.any():
            raise InputError(f"None of its {table.length:,} rows meets --where {choice.where!r}.")
    if choice.waiting_times and (table.time_columns(index)[0] in dated or choice.time_format):
        values, unit = _times(table, index, choice), 1e6 * clock.UNITS[choice.unit]
        notes.append(
            f"The column {table.label(index)} is read as times; waits are in {choice.unit}."
        )
    else:
        values, unit = _numbers(table, index, kept, choice), 1.0
    cluster = None
    if choice.cluster:
        cluster = table.labels(table.index_of(choice.cluster, "--cluster"))
    rows = {"read": table.length, "filtered": int(np.sum(~kept))}
    rows["missing"] = int(np.isnan(values[kept]).sum())

    order, is_rounded = np.flatnonzero(kept), False
    if choice.waiting_times or not (choice.lag or choice.keep_gaps):
        return Selected(values[order], _part(cluster, order), False, rows, notes, unit)
    timed = dated[0] if dated and choice.time is None else None
    if choice.time not in (None, "none"):
        timed = table.index_of(choice.time, "--time")
    order, steps = _in_time(table, timed, order, choice)
    values = values[order]
    if choice.log_returns:
        if np.any(bad := values <= 0):
            line = table.where_is(order[bad.argmax()], index)
            raise InputError(f"Log returns need values above 0, but {line} has {values[bad][0]:g}.")
        values = np.log(values)
    elif choice.diff and not np.isnan(values).all():
        is_rounded = find_lattice(values[~np.isnan(values)]) is not None
    series = np.full(steps[-1] + 1, np.nan)
    series[steps] = values
    if lag := choice.lag:
        if lag >= len(series):
            raise InputError(f"--diff {lag} needs more than its {counted(len(series), 'row')}.")
        # A difference is kept only if no value between its ends is missing.
        gaps = np.append(0, np.cumsum(np.isnan(series)))
        whole = gaps[lag + 1 :] == gaps[: -lag - 1]
        series = np.append(
            np.full(lag, np.nan), np.where(whole, series[lag:] - series[:-lag], np.nan)
        )
        kind = "log return" if choice.log_returns else "difference"
        notes.append(f"{counted(int(whole.sum()), kind)} at lag {lag}, none across a gap.")
    if choice.keep_gaps:
        return Selected(series[lag:], None, is_rounded, rows, notes)
    used = ~np.isnan(series[steps])
    return Selected(series[steps][used], _part(cluster, order[used]), is_rounded, rows, notes)


def _numbers(table: Table, index: int, kept: np.ndarray, choice: Selection) -> np.ndarray:
    values = marked(table.numbers(index), choice.codes)
    is_settled = "none" in (word.lower() for word in choice.missing)
    if not is_settled and (code := likely_code(values[kept])) is not None:
        found = kept & (values == code)
        line = table.where_is(int(found.argmax()), index)
        raise InputError(
            f"{code:.7g} looks like a code for a missing value. It comes "
            f"{counted(int(found.sum()), 'time')}, first in {line}. If it is one, pass "
            f"--missing {code:.7g}; if it is a true value, pass --missing none."
        )
    return values


def _times(table: Table, index: int, choice: Selection) -> np.ndarray:
    texts, *clocks = map(table.texts, table.time_columns(index))
    for hours in clocks:
        both = zip(texts, hours, strict=True)
        texts = np.array([day and hour and f"{day} {hour}" for day, hour in both], object)
    return clock.microseconds(texts, choice.time_format, lambda row: table.where_is(row, index))


def _in_time(
    table: Table, index: int | None, order: np.ndarray, choice: Selection
) -> tuple[np.ndarray, np.ndarray]:
    """The rows from first to last, and the number of the step at which each lies."""
    if index is not None and len(order) > 2:
        name, advice = table.label(index), "To take the rows as evenly spaced, pass --time none."
        is_date = table.holds_times(table.time_columns(index)[0]) or choice.time_format
        times = (_times(table, index, choice) if is_date else table.numbers(index))[order]
        if np.any(bad := np.isnan(times)):
            line = table.where_is(order[bad.argmax()], index)
            raise InputError(f"The time in {line} is missing, in the column {name}. {advice}")
        rising = np.argsort(times, kind="stable")
        if np.any(bad := np.diff(times[rising]) == 0):
            line = table.where_is(order[rising][1:][bad.argmax()], index)
            raise InputError(
                f"The column {name} repeats a time in {line}. If the file holds several series, "
                f"pick one with --where; else name a finer column with --time. {advice}"
            )
        order, steps = order[rising], clock.steps_of(times[rising])
        if steps is not None:
            absent = counted(int(steps[-1]) + 1 - len(steps), "step")
            table.notes.append(
                f"The rows are in the order of {name}, which shows {absent} missing."
            )
            return order, steps
        table.notes.append(f"The rows are in the order of {name}, whose steps are uneven.")
        return order, np.arange(len(order))
    table.notes.append(
        "No column of times is used, so the rows are taken as evenly spaced, first to last. To "
        "have absent steps found, name one with --time."
    )
    # Rows that --where drops leave gaps, unless they belong to other, interleaved series.
    stride = max(int(np.gcd.reduce(np.diff(order), initial=0)), 1)
    return order, (order - order[0]) // stride
