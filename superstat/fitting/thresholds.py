"""q from the values beyond ever higher thresholds."""

from typing import TYPE_CHECKING

import numpy as np

from superstat.data.compressed import CompressedData
from superstat.fitting.fitted import fit_families
from superstat.fitting.mode import find_mode
from superstat.fitting.model import FamilyModel
from superstat.fitting.tail_check import thresholds_of
from superstat.intervals import INTERVAL_COLUMNS, median_interval
from superstat.sampling.draws import Draws

if TYPE_CHECKING:
    import pandas as pd

_FEWEST = 50


def q_by_threshold(
    model: FamilyModel, whole: Draws, record: CompressedData, is_dependent: bool, seed: int
) -> "pd.DataFrame":
    """For signed values, a threshold is a distance from their median, on either side.

    Where the local law has no q, the table is of `q_mixing`. `whole` has the draws for all values.
    """
    import pandas as pd

    lowest = np.array(
        [0.0 if record.support.start is None else max(record.xmin, record.support.low)]
    )
    if record.support.start is not None:
        # The first row is of all the values, which lie beyond the lattice point below them.
        lowest = record.recordings[0].beside(lowest, -1, strictly=True)
    parts = {float(lowest[0]): record}
    for upper in thresholds_of(record, is_dependent)[:1]:
        for cut, threshold in zip(upper.cuts, upper.levels, strict=True):
            if record.support.start is not None:
                parts.setdefault(threshold, record.outside(None, cut))
            elif cut > record.centre + record.spread / 4:
                below = record.cuts[record.cuts < record.centre]
                mirror = (
                    below[abs(below + cut - 2 * record.centre).argmin()] if len(below) else None
                )
                parts[threshold - record.centre] = record.outside(mirror, cut)

    name, rows = "q_mixing" if model.local.power is None else "q", []
    for threshold, part in parts.items():
        if part is record:
            draws = whole
        elif sum(one.weights.sum() for one in part.groups if not one.side) >= _FEWEST:
            [(_, fitted)] = fit_families({"chi2": find_mode(model, part)}, part, is_dependent, seed)
            draws = fitted.posterior.draws
        else:
            continue
        rows.append([threshold, part.count, *median_interval(draws[name]), draws.converged])
    columns = ["threshold", "count", *INTERVAL_COLUMNS, "converged"]
    return pd.DataFrame(rows, columns=columns).rename_axis(columns=name)
