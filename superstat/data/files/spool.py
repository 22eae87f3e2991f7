"""Values that are collected in memory until they are many, and from then on in temporary files."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from superstat.data.parts import Rows, Streamed

MOST_IN_MEMORY = 2**23


class Spool:
    """The files last for as long as it, or the parts that it gave, are in use."""

    def __init__(self) -> None:
        self._held: list[Rows] = []
        self._files: list[Path] = []
        self._folder: TemporaryDirectory[str] | None = None
        self._is_censored = False
        self._clusters: dict[str, int] = {}

    def add(self, rows: Rows) -> None:
        self._is_censored |= rows.sides is not None
        self._held.append(rows)
        if self._files or sum(len(rows.values) for rows in self._held) > MOST_IN_MEMORY:
            while self._held:
                self._write(self._held.pop(0))

    def _write(self, rows: Rows) -> None:
        import pandas as pd

        columns = {"values": rows.values, "sides": rows.sides}
        if rows.batches is not None:
            codes, labels = pd.factorize(rows.batches)
            known = [self._clusters.setdefault(label, len(self._clusters)) for label in labels]
            columns["batches"] = np.array([*known, np.nan])[codes]
        self._folder = self._folder or TemporaryDirectory(prefix="superstat-")
        self._files.append(Path(self._folder.name, f"{len(self._files)}.npz"))
        np.savez(self._files[-1], **{name: x for name, x in columns.items() if x is not None})

    def _read(self, path: Path) -> Rows:
        with np.load(path) as columns:
            return self._with_sides(Rows(**columns))

    def _with_sides(self, rows: Rows) -> Rows:
        """One file may have censored values where another has none."""
        lacks_them = self._is_censored and rows.sides is None
        return rows._replace(sides=np.zeros(len(rows.values), np.int8)) if lacks_them else rows

    def contents(self) -> Rows:
        """Where they are many, the `values` are parts, which hold the rest too."""
        if self._files:
            return Rows(Streamed([partial(self._read, path) for path in self._files]))
        columns = zip(*map(self._with_sides, self._held), strict=True)
        return Rows._make(None if own[0] is None else np.concatenate(own) for own in columns)
