"""What the possible steps alone decide: classes and periods.

`possible[i, j]` says whether a step from j to i can happen, however rarely.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph, csr_array


class Class(NamedTuple):
    """States that can all reach each other."""

    states: np.ndarray
    closed: bool


def classes(possible: np.ndarray) -> list[Class]:
    """In the order of their first states."""
    # Given a dense matrix of floats, csgraph would drop the entries below 1e-8.
    _, labels = csgraph.connected_components(csr_array(possible), connection="strong")
    leaks = (possible & (labels[:, None] != labels)).any(axis=0)
    members = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    members.sort(key=lambda states: states[0])
    return [Class(states, not leaks[states].any()) for states in members]


def period(possible: np.ndarray) -> int:
    """The greatest common divisor of the lengths of the cycles of an irreducible chain."""
    if possible.diagonal().any():
        return 1
    graph = csr_array(possible)
    depth = csgraph.shortest_path(graph, unweighted=True, indices=0).astype(np.int32)
    starts, ends = graph.nonzero()
    return int(np.gcd.reduce(depth[starts] + 1 - depth[ends]))
