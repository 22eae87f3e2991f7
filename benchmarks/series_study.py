"""How well `ss.fit_series` finds known dynamics, and their T and q.

    python benchmarks/series_study.py [--replicates 60] [--families chi2] [--part 0 2]

Every series has 20,000 Gaussian values under χ² mixing with n = 6, so q = 9/7. Half of those with
one time scale have τ = 3. Each has its own seed, and is fitted with the defaults. Rows are added to
build/series_study.csv, so a run resumes, and several processes can each take a part.
"""

import argparse
import itertools
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import superstat as ss

LENGTH, Q = 20_000, 9 / 7
LAW = ss.Superstatistics(ss.local.Gaussian(), ss.mixing.ChiSquare(6, 1))
CASES = [
    *itertools.product(("jumps", "smooth"), (20, 50, 200)),
    ("scales", 0),
    ("independent", 1),
    ("plain noise", np.inf),
]
ROWS = Path(__file__).parents[1] / "build/series_study.csv"


def simulate(kind, T, tau, seed):
    if kind == "scales":
        return ss.simulate(LAW, LENGTH, [5, 50, 500, 5000], seed=seed, dynamics=kind)
    tau = 0 if kind == "independent" else tau
    return ss.simulate(LAW, LENGTH, T, tau, seed, dynamics=kind if kind == "smooth" else "jumps")


def covers(draws, truth):
    lower, upper = np.quantile(draws, [0.025, 0.975])
    return lower <= truth <= upper


def measure(kind, T, replicate, families):
    seed = 1000 * CASES.index((kind, T)) + replicate
    x, beta = simulate(kind, T, 3 * (replicate % 2), seed)
    with warnings.catch_warnings(action="ignore", category=ss.ConvergenceWarning):  # It is counted.
        series = ss.fit_series(x, families=families, seed=seed, progress=False)
    chi2, has_one_T = series["chi2"], kind in ("jumps", "smooth")
    plausible = series.dynamics_ranking["plausible"]
    return {
        "beta": kind,
        "true T": T,
        "replicate": replicate,
        "T": np.median(chi2["T"]) if kind != "plain noise" else np.nan,
        "q": np.median(chi2["q"]),
        "covers T": covers(chi2["T"], T) * 1 if has_one_T else np.nan,
        "covers q": covers(chi2["q"], Q) * 1 if kind != "plain noise" else np.nan,
        "covers beta": np.mean((series.beta["lower"] <= beta) & (beta <= series.beta["upper"])),
        "dynamics plausible": plausible.get(kind, np.nan) * 1,
        "time scale": series.has_time_scale,
        "adequate": series.adequate,
        "converged": series.converged,
    }


def summary(table):
    """Medians of the estimates, and shares of the rest."""
    columns = table.columns.drop(["beta", "true T", "replicate"])
    groups = table.groupby(["beta", "true T"])
    rules = {name: "median" if name in ("T", "q") else "mean" for name in columns}
    return groups.agg(rules).assign(series=groups.size()).round(3).to_string()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replicates", type=int, default=60)
    parser.add_argument("--families", nargs="+", help="They must include chi2.")
    parser.add_argument("--kinds", nargs="+", default=[kind for kind, _ in CASES])
    parser.add_argument("--T", type=float, nargs="+", default=[T for _, T in CASES])
    parser.add_argument("--part", type=int, nargs=2, default=(0, 1), metavar=("K", "OF"))
    arguments = parser.parse_args()
    ROWS.parent.mkdir(exist_ok=True)
    done = set(map(tuple, pd.read_csv(ROWS).iloc[:, :3].values)) if ROWS.exists() else set()
    part, parts = arguments.part
    for replicate, (kind, T) in itertools.product(range(part, arguments.replicates, parts), CASES):
        if kind in arguments.kinds and T in arguments.T and (kind, T, replicate) not in done:
            row = pd.DataFrame([measure(kind, T, replicate, arguments.families)])
            row.to_csv(ROWS, mode="a", header=not ROWS.exists(), index=False)
    print(summary(pd.read_csv(ROWS)))
