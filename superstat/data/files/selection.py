"""From files and a user's choice of column, rows and transform, to the values to fit."""

import re
import shutil
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import duckdb
import numpy as np

from superstat.data.columns import counted
from superstat.data.files.cells import MOST_ROWS_HELD
from superstat.data.files.choice import Selection
from superstat.data.files.source import KeptRows, Source
from superstat.data.files.spool import Spool
from superstat.data.files.steps import OutOfOrder, Stepper
from superstat.data.labelled import Labelled, places_by_label, require_few
from superstat.data.lattice import find_rounding_grid
from superstat.data.parts import Parts, Rows
from superstat.errors import InputError

STRETCH_ROWS = 2**21


class Selected(NamedTuple):
    values: np.ndarray | Parts | Labelled  # Parts if they are many; labelled for groups.
    censored: np.ndarray | None
    cluster: np.ndarray | None
    are_rounded_differences: bool
    rows: dict[str, int]  # How many were "read", "filtered" out and "missing".
    notes: list[str]
    name: str | None  # Of the values.
    dates: np.ndarray | None  # Of the steps of a series.
    times: np.ndarray | None  # The same as numbers, also where they are no dates.
    limits: dict[str, float]  # Its floor and ceiling, where cells such as <2 show them.


def select(paths: Sequence[Path], choice: Selection) -> Selected:
    """The path "-" is standard input. No difference reaches from one file into the next."""
    try:
        return _Reader(choice, may_stream=True).read(paths)
    except OutOfOrder:
        return _Reader(choice, may_stream=False).read(paths)


class _Reader:
    def __init__(self, choice: Selection, may_stream: bool) -> None:
        self.choice, self.spool = choice, Spool()
        self.is_held = bool(choice.by or choice.waiting_times or choice.keep_gaps)
        self.may_stream = may_stream and not self.is_held
        self.rows = Counter(dict.fromkeys(["read", "filtered", "missing"], 0))
        self.notes: list[str] = []
        self.held: dict[str, list[KeptRows]] = defaultdict(list)  # By label; without --by, one.
        self.failures: dict[str, str] = {}
        self.is_rounded, self.unlabelled = False, 0

    def read(self, paths: Sequence[Path]) -> Selected:
        for path in paths:
            name = "Standard input" if str(path) == "-" else path
            try:
                with TemporaryDirectory() as folder:
                    source = Source(_on_disk(path, Path(folder)), self.choice, Path(folder))
                    self._add(source)
            except InputError as error:
                raise InputError(f"{name}: {error}") from error
            except duckdb.OutOfMemoryException:
                raise
            except duckdb.Error as error:  # Parquet is read bit by bit, so damage can show late.
                reason = " ".join(str(error).split("Possible")[0].split())
                raise InputError(f"{name}: It cannot be read: {reason:.300}") from error
        choice, rows, dates, times = self.choice, self.rows, None, None
        if choice.by:
            found = Rows(self._groups(source))
        elif self.is_held:
            found = _rows(whole := self._whole("", source))
            times = whole.times
            if times is not None and source.timing and source.timing.has_days:
                dates = times.astype("M8[us]")
        else:
            found = self.spool.contents()
        counts = [f"{counted(rows['read'], 'row')} read"]
        if choice.where:
            counts.append(f"{rows['filtered']:,} left out by --where")
        if self.unlabelled:
            counts.append(f"{self.unlabelled:,} left out with no label for --by")
        counts.append(f"{rows['missing']:,} with no value.")
        notes = [", ".join(counts), *dict.fromkeys(self.notes)]
        values, censored, cluster, _ = found
        facts = self.is_rounded, dict(rows), notes, _name(source), dates, times, source.limits
        return Selected(values, censored, cluster, *facts)

    def _stretches(self, source: Source) -> Iterator[KeptRows]:
        length, count = source.table.length, 0
        size = (
            STRETCH_ROWS if self.may_stream and source.table.cells.is_streamed else max(length, 1)
        )
        if size > MOST_ROWS_HELD and source.table.cells.is_streamed:
            raise InputError(
                f"It has {length:,} rows. A series, waiting times, groups, and differences of rows "
                f"that are not in the order of time, are held in memory, up to {MOST_ROWS_HELD:,}."
            )
        for start in range(0, length, size):
            stretch = source.read(start, min(start + size, length))
            count += len(stretch.rows)
            self.rows["missing"] += int(np.isnan(stretch.values).sum())
            if len(stretch.rows):
                yield stretch
        if not count:
            raise InputError(f"None of its {length:,} rows meets --where {self.choice.where!r}.")
        self.rows.update(read=length - source.totals, filtered=length - source.totals - count)

    def _add(self, source: Source) -> None:
        choice, stepper, carried = self.choice, Stepper(source), None
        for stretch in self._stretches(source):
            if choice.by:
                self._add_groups(stretch, stepper)
                continue
            if choice.is_in_steps:
                stretch, carried = stepper(stretch, carried)
            if self.is_held:
                self.held[""].append(stretch)
            else:
                self.spool.add(_rows(stretch))
        self.notes += source.table.notes + (stepper.notes() if choice.is_in_steps else [])
        self.is_rounded |= stepper.tally["rounded"] > 0

    def _add_groups(self, stretch: KeptRows, stepper: Stepper) -> None:
        labels, places, _ = places_by_label(stretch.by, len(stretch.rows))
        self.unlabelled += len(stretch.rows) - sum(map(len, places))
        for label, own in zip(labels, places, strict=True):
            member = stretch.take(own)._replace(by=None)
            try:
                self.held[label].append(stepper(member)[0] if self.choice.is_in_steps else member)
            except InputError as error:
                self.failures[label] = str(error)

    def _whole(self, label: str, source: Source) -> KeptRows:
        whole = reduce(KeptRows.joined, self.held[label])
        if not self.choice.waiting_times:
            return whole
        whole = whole.take(np.argsort(whole.values)[: np.count_nonzero(~np.isnan(whole.values))])
        changes = np.diff(whole.values)
        waits = (changes.real + changes.imag) / source.unit
        # Between times that were rounded, such as dates, a wait is a difference of two of them.
        self.is_rounded |= len(waits) > 0 and find_rounding_grid(waits) is not None
        return whole.take(slice(1, None))._replace(values=waits)

    def _groups(self, source: Source) -> Labelled:
        import pandas as pd

        labels = sorted({*self.held, *self.failures})
        require_few(len(labels))
        # Whole numbers sort as numbers. A code such as 007 stays text.
        are_whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,14}", label) for label in labels)
        labels.sort(key=int if are_whole else str)
        wholes = (self.failures.get(label) or self._whole(label, source) for label in labels)
        members = [x if isinstance(x, str) else _rows(x) for x in wholes]
        name = source.table.names[source.by or 0] or "group"
        return Labelled(pd.Index(map(int, labels) if are_whole else labels, name=name), members, [])


def _rows(stretch: KeptRows) -> Rows:
    return Rows(stretch.values, stretch.sides, stretch.cluster)


def _name(source: Source) -> str | None:
    choice, name = source.choice, source.table.names[source.index]
    if choice.waiting_times:
        return f"wait ({source.unit_name})" if source.unit_name else "wait"
    if choice.lag:
        kind = "log return" if choice.log_returns else "difference"
        what = f"{kind} of {name}" if name else kind
        return f"{what} at lag {choice.lag}" if choice.lag > 1 else what
    return name or None


def _on_disk(path: Path, folder: Path) -> Path:
    """A pipe can be read only once."""
    if str(path) != "-" and not path.exists():
        raise InputError("There is no such file.")
    if path.is_dir():
        raise InputError("It is a folder. Name the files in it.")
    if str(path) == "-" or not path.is_file():
        with (folder / f"input{path.suffix}").open("wb") as copy:
            if str(path) == "-":
                shutil.copyfileobj(sys.stdin.buffer, copy)
            else:
                copy.write(path.read_bytes())
        path = Path(copy.name)
    if not path.stat().st_size:
        raise InputError("It is empty.")
    return path
