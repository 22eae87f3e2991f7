"""How well `ss.fit_series` and `ss.local_kurtosis` find a known time scale.

    python benchmarks/series_study.py [--replicates 12] [--independent 20] [--smooth 4]

Every series has 20,000 Gaussian values under χ² mixing with n = 6, so q = 9/7. Each has its own
seed, and is fitted with the defaults. It takes about 20 minutes on one core.
"""

import argparse
import itertools
import sys
import warnings

import numpy as np
import pandas as pd

import superstat as ss

LENGTH, Q = 20_000, 9 / 7
LAW = ss.Superstatistics(ss.local.Gaussian(), ss.mixing.ChiSquare(6, 1))
TIME_SCALES = (20, 50, 200)


def cases(arguments):
    for T, tau in itertools.product(TIME_SCALES, (0, 3)):
        yield from [("renewed", T, tau)] * arguments.replicates
    for kind in ("independent", "plain noise"):
        # Half have local dynamics, which must not pass for a time scale of β.
        yield from (
            (kind, 1, 3 * (i % 2) * (kind != "independent")) for i in range(arguments.independent)
        )
    for T in TIME_SCALES:
        yield from [("smooth", T, 0)] * arguments.smooth


def simulate(kind, T, tau, seed):
    if kind == "plain noise":
        return ss.simulate(LAW, LENGTH, np.inf, tau, seed)
    return ss.simulate(
        LAW, LENGTH, T, tau, seed, dynamics="smooth" if kind == "smooth" else "renewal"
    )


def covers(draws, truth):
    lower, upper = np.quantile(draws, [0.025, 0.975])
    return lower <= truth <= upper


def measure(kind, T, tau, seed):
    x, beta = simulate(kind, T, tau, seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ss.ConvergenceWarning)  # They are counted.
        series = ss.fit_series(x, seed=seed, progress=False)
    classical, chi2 = ss.local_kurtosis(x, seed=seed), series["chi2"]
    changes = kind in ("renewed", "smooth")
    return {
        "beta": kind,
        "true T": T,
        "tau": tau,
        "T": np.median(chi2["T"]) if kind != "plain noise" else np.nan,
        "q": np.median(chi2["q"]),
        "covers T": covers(chi2["T"], T) if changes else np.nan,
        "covers q": covers(chi2["q"], Q) if kind != "plain noise" else np.nan,
        "covers beta": np.mean((series.beta["lower"] <= beta) & (beta <= series.beta["upper"])),
        "chi2 first": series.best == "chi2",
        "chi2 plausible": "chi2" in series.plausible,
        "time scale": series.has_time_scale,
        "adequate": series.adequate,
        "converged": series.converged,
        "kurtosis T": classical.T,
        "kurtosis finds a T": not np.isnan(classical.T),
        "beyond shuffled": classical.exceeds_shuffled,
    }


def summarise(table, by):
    """Medians of the estimates, and shares of the rest."""
    columns = table.columns.drop(["beta", "true T", "tau"])
    rules = {name: "median" if name in ("T", "q", "kurtosis T") else "mean" for name in columns}
    groups = table.astype(dict.fromkeys(columns, float)).groupby(by, sort=False)
    return groups.agg(rules).assign(series=groups.size()).round(3).to_string()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in [("replicates", 12), ("independent", 20), ("smooth", 4)]:
        parser.add_argument(f"--{name}", type=int, default=default)
    rows = []
    for seed, case in enumerate(cases(parser.parse_args())):
        rows.append(measure(*case, seed))
        print(
            *(f"{v:.4g}" if isinstance(v, float) else v for v in rows[-1].values()), file=sys.stderr
        )
    results = pd.DataFrame(rows)
    renewed = results[results["beta"] == "renewed"]
    print(summarise(results, ["beta", "true T"]), end="\n\n")
    print(summarise(renewed, ["true T", "tau"]), end="\n\n")
    print(summarise(renewed, ["beta"]))
