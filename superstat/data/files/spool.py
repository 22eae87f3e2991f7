"""Values that are collected in memory until they are many, and from then on in temporary files."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from superstat.data.parts import Rows, Streamed

MOST_IN_MEMORY = 2**23


class Spool:
    """The files last for as long as it, or the parts that it gave, are in use."""

    def __init__(self) -> None:
        self._held: list[Rows] = []
        self._files: list[Path] = []
        self._folder: Any = None
        self._clusters: dict[str, int] = {}

    def add(self, values: np.ndarray, cluster: np.ndarray | None) -> None:
        self._held.append(Rows(values, None, cluster))
        if self._files or sum(len(rows.values) for rows in self._held) > MOST_IN_MEMORY:
            self._folder = self._folder or TemporaryDirectory(prefix="superstat-")
            while self._held:
                self._write(self._held.pop(0))

    def _write(self, rows: Rows) -> None:
        import pandas as pd

        columns = [rows.values]
        if rows.batches is not None:
            codes, labels = pd.factorize(rows.batches)
            known = [self._clusters.setdefault(label, len(self._clusters)) for label in labels]
            columns.append(np.array([*known, np.nan])[codes])
        self._files.append(Path(self._folder.name, f"{len(self._files)}.npy"))
        np.save(self._files[-1], columns)

    def _read(self, path: Path) -> Rows:
        values, *cluster = np.load(path)
        return Rows(values, None, *cluster)

    def contents(self) -> tuple[Any, np.ndarray | None]:
        """The values and their clusters; or parts that hold both."""
        if self._files:
            return Streamed([partial(self._read, path) for path in self._files]), None
        values, _, clusters, _ = zip(*self._held, strict=True)
        return np.concatenate(values), None if clusters[0] is None else np.concatenate(clusters)
