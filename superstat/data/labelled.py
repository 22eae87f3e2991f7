"""Values parted by their labels."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from superstat.data.columns import (
    as_column,
    as_labels,
    counted,
    name_of,
    require_length,
    require_same_rows,
)
from superstat.data.parts import Rows
from superstat.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

MOST_GROUPS = 20_000


class Labelled(NamedTuple):
    labels: "pd.Index"
    members: list[Rows | str]  # For each label: its rows, or why it has none.
    notes: list[str]


def places_by_label(by: Any, length: int) -> "tuple[pd.Index, list[np.ndarray], list[str]]":
    """The labels in their order, the places of each, and a note on any that are missing."""
    import pandas as pd

    if isinstance(by, str):
        raise InputError(f"by needs a label for each value, such as table[{by!r}], not a name.")
    given = as_labels(by, length, "by")
    try:
        codes, labels = pd.factorize(
            by if isinstance(by, pd.Series | pd.Index) else given, sort=True
        )
    except TypeError:  # Labels of mixed kinds have no order.
        codes, labels = pd.factorize(given)
    require_few(len(labels))
    order = np.argsort(codes.astype(np.min_scalar_type(-len(labels))), kind="stable")  # By radix.
    unlabelled, *places = np.split(order, np.cumsum(np.bincount(codes + 1, minlength=1))[:-1])
    notes = [f"{counted(len(unlabelled), 'value')} without a label left out."] * bool(
        len(unlabelled)
    )
    return _index(labels.tolist(), name_of(by)), places, notes


def _index(labels: list, name: str | None) -> "pd.Index":
    import pandas as pd

    return pd.Index(labels, name=name or "group", tupleize_cols=False)


def require_few(count: int) -> None:
    if not count:
        raise InputError("There is nothing to fit: no value has a label.")
    if count > MOST_GROUPS:
        raise InputError(
            f"There are {count:,} groups, past the limit of {MOST_GROUPS:,}. Check that these are "
            "labels and not measurements, or fit them some thousands at a time."
        )


def split(values: Any, by: Any, censored: Any = None, cluster: Any = None) -> Labelled:
    """`values` has a label in `by` for each, or else is a dict of columns."""
    import pandas as pd

    if isinstance(values, Labelled):
        return values
    if isinstance(values, Mapping):
        if not (by is None and censored is None and cluster is None):
            raise InputError(
                "A dict of values has its labels, and takes no by, censored or cluster."
            )
        require_few(len(values))
        return Labelled(_index(list(values), None), [Rows(own) for own in values.values()], [])
    if by is None:
        raise InputError("Give by=, a label for each value; or give the values as a dict.")
    require_same_rows(values, by=by, censored=censored, cluster=cluster)
    # An infinite value spoils only its own group.
    column = as_column(values, finite=False)
    if censored is not None:
        require_length(censored := np.asanyarray(censored).ravel(), len(column), "censored")
    clusters = None if cluster is None else as_labels(cluster, len(column), "cluster")
    labels, places, notes = places_by_label(by, len(column))
    members = [Rows(column, censored, clusters).take(own) for own in places]
    if isinstance(values, pd.Series):
        members = [
            rows._replace(values=pd.Series(rows.values, values.index[own], name=values.name))
            for rows, own in zip(members, places, strict=True)
        ]
    return Labelled(labels, list(members), notes)
