"""The names that an object's fields have in a file, whatever they are called in the code."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from superstat.report.tree import Tree


class StoredFields:
    """Stored names never change. When a field is renamed, write `stored_name="new_name"`."""

    def __init__(self, *same: str, **renamed: str) -> None:
        self.attributes = {name: name for name in same} | renamed

    def of(self, source: object) -> dict[str, Any]:
        """Its values, by their stored names."""
        return {stored: getattr(source, name) for stored, name in self.attributes.items()}

    def arguments(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Stored values, by their names in the code. What an older file lacks is left out."""
        return {name: values[key] for key, name in self.attributes.items() if key in values}

    def put(self, tree: Tree, source: object) -> None:
        facts, arrays = dict[str, Any](), dict[str, Any]()
        for name, value in self.of(source).items():
            if isinstance(value, pd.DataFrame | pd.Series):
                (tree / name).put_table(pd.DataFrame(value))
            else:
                (arrays if isinstance(value, np.ndarray) else facts)[name] = value
        tree.put_facts(**facts)
        (tree / "arrays").put_arrays(**arrays)

    def get(self, tree: Tree) -> dict[str, Any]:
        tables = {name: (tree / name).table() for name in self.attributes if name in tree}
        return self.arguments(tree.facts() | (tree / "arrays").arrays() | tables)
