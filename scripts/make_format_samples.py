"""Save a small result of each kind in tests/data, for a new version of the file format.

Files that exist are left alone: later versions must open them as they are. Beside them go the
answers that the results gave before they were saved.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import superstat as ss
from superstat.report.store import FORMAT

FOLDER = Path(__file__).parents[1] / "tests/data"
KEPT = np.s_[:2, :24]


def cut(draws: ss.Draws) -> ss.Draws:
    sites, stats = ({k: x[KEPT] for k, x in part.items()} for part in (draws.sites, draws.stats))
    return replace(draws, sites=sites, stats=stats)


def small(result):
    """With few draws, as they take most of a file."""
    result = replace(result, draws={name: cut(draws) for name, draws in result.items()})
    if isinstance(result, ss.Series):
        return result
    posteriors = {name: (model, x[KEPT]) for name, (model, x) in result.posteriors.items()}
    return replace(result, posteriors=posteriors)


def main() -> None:
    rng = np.random.default_rng(0)
    waits = np.rint(8 * rng.pareto(3, 600))
    law = ss.Superstatistics(ss.local.Exponential(), ss.mixing.ChiSquare(5, 0.5))
    x = pd.Series(ss.simulate(law, 400, T=20)[0], pd.date_range("2020", periods=400, tz="UTC"))
    labels = np.repeat(["north", "south", "too few"], [300, 295, 5])
    groups = ss.fit_groups(waits, labels, "exponential", families=["chi2"])
    mixing = ss.fit_mixing(waits, "exponential")
    runs = {name: ss.sample(lambda: ss.joint("u", law), seed=i) for i, name in enumerate("ab")}
    results = {
        "fit": small(ss.fit(waits, "exponential", xmin=1, families=["chi2", "unmixed"])),
        "series": small(ss.fit_series(x, "exponential", families=["chi2"])),
        "groups": replace(groups, results={label: small(fit) for label, fit in groups.items()}),
        "mixing": replace(mixing, draws=cut(mixing.draws)),
        "kurtosis": ss.local_kurtosis(x, "exponential"),
        "comparison": ss.Comparison({name: cut(run) for name, run in runs.items()}, {"u": law}),
    }
    answers = {
        "fit": results["fit"].exceedance([10, 100])["median"].tolist(),
        "series": results["series"].exceedance(10, steps=3)["probability"].tolist(),
        "groups": results["groups"]["south"].exceedance([10, 100])["median"].tolist(),
        "mixing": results["mixing"].peaks["beta"].tolist(),
        "kurtosis": [results["kurtosis"].T],
        "comparison": results["comparison"].table["exact"].dropna().tolist()[:3],
    }
    record = FOLDER / f"answers_format_{FORMAT}.json"
    if not record.exists():
        for kind, result in results.items():
            ss.save(result, FOLDER / f"{kind}_format_{FORMAT}.nc")
        record.write_text(json.dumps(answers, indent=2) + "\n")


if __name__ == "__main__":
    main()
