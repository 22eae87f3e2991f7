"""Are `ss.fit`'s intervals and its list of plausible families as honest as they say?

    python benchmarks/calibration.py [--replicates 500] [coverage] [ranks] [families]

All three parts take about 80 minutes. The data come from NumPy, and owe nothing to the library.
"""

import argparse
import warnings

import numpy as np
from numpyro import distributions as dist
from scipy import stats

import superstat as ss

N, TRUE_Q = 6.0, 1.25
FALSE_ALARM_RATE = 0.001  # Of each test of uniform ranks.


def draw_beta(rng, family, size, n=N, beta0=0.5, mu=-1.0, s=0.65):
    if family == "chi2":
        return rng.gamma(n / 2, 2 * beta0 / n, size)
    if family == "inverse_chi2":
        return n * beta0 / 2 / rng.gamma(n / 2 + 1, size=size)
    return rng.lognormal(mu, s, size) if family == "lognormal" else np.full(size, beta0)


def waits(rng, family, size, hold=1, **parameters):
    if family == "stretched":
        return parameters["s"] * rng.weibull(parameters["k"], size)
    return rng.exponential(1 / draw_beta(rng, family, size // hold, **parameters).repeat(hold))


def share(hits, target, low=0.0, high=1.0):
    """It passes if its binomial 95% interval reaches the target."""
    interval = stats.binomtest(sum(hits), len(hits)).proportion_ci()
    verdict = "passes" if interval.high >= low and interval.low <= high else "FAILS"
    found = f"{np.mean(hits):.1%} ({interval.low:.1%} to {interval.high:.1%})"
    return f"{found}; target {target}: {verdict}"


def coverage(replicates):
    cases = {
        "continuous": (2000, 1, None, None),
        "rounded": (2000, 1, np.rint, "nearest"),
        "rounded down": (2000, 1, np.floor, "down"),
        "β held for 50 steps": (20_000, 50, None, None),
    }
    for number, (name, (size, hold, record, rule)) in enumerate(cases.items()):
        covered, right, dependent, converged = [], [], [], []
        for seed in range(replicates):
            values = waits(np.random.default_rng([1, number, seed]), "chi2", size, hold)
            values = record(values) if record else values
            # The rounding rule is chosen among all five families.
            fit = ss.fit(values, "exponential", families=None if record else ["chi2"], seed=seed)
            lower, upper = np.quantile(fit["chi2"]["q"], [0.025, 0.975])
            covered.append(bool(lower < TRUE_Q < upper))
            right.append(fit.rounding == (rule or "nearest"))
            dependent.append(fit.dependent)
            converged.append(fit.converged)
        target = ("92–98%", 0.92, 0.98) if hold == 1 else ("at least 85%", 0.85)
        print(
            f"{name}, {size:,} values: q covered in {share(covered, *target)}\n    right rule "
            f"{sum(right)}, found dependent {sum(dependent)}, converged {sum(converged)}",
            flush=True,
        )


def ranks(replicates):
    """Simulation-based calibration: a truth drawn from the prior has a uniform rank."""
    scale = {"beta0": (0.0, 1.0)}
    log_normal_priors = {
        "chi2": {"n": (1.8, 0.8)} | scale,
        "inverse_chi2": {"n": (1.8, 0.8)} | scale,
        "lognormal": {"mu": (0.0, 0.5), "s": (-0.5, 0.5)},
        "unmixed": scale,
        "stretched": {"s": (0.0, 1.0), "k": (-0.2, 0.3)},
    }
    for number, (family, shapes) in enumerate(log_normal_priors.items()):
        priors = {family: {name: dist.LogNormal(*shape) for name, shape in shapes.items()}}
        found = []
        for seed in range(replicates):
            rng = np.random.default_rng([2, number, seed])
            truth = {name: rng.lognormal(*shape) for name, shape in shapes.items()}
            options = {"dependence": False, "resolution": 0, "seed": seed}
            values = waits(rng, family, 300, **truth)
            draws = ss.fit(values, "exponential", families=[family], priors=priors, **options)
            # 99 draws from far apart give 100 ranks.
            apart = np.linspace(0, draws[family][next(iter(truth))].size - 1, 99).astype(int)
            found.append([np.sum(draws[family][k].flat[apart] < v) for k, v in truth.items()])
        for name, column in zip(shapes, np.transpose(found), strict=True):
            p_value = stats.chisquare(np.bincount(column // 10, minlength=10)).pvalue
            verdict = "passes" if p_value > FALSE_ALARM_RATE else "FAILS"
            print(f"{family}, {name}: ranks uniform with p = {p_value:.3f}: {verdict}", flush=True)


def families(replicates):
    for number, truth in enumerate(["chi2", "inverse_chi2", "lognormal"]):
        rows = []
        for seed in range(replicates):
            values = waits(np.random.default_rng([3, number, seed]), truth, 2000)
            fit = ss.fit(values, "exponential", seed=seed)
            adequate = fit.ranking.loc[truth, "adequate"]
            rows.append([truth in fit.plausible, fit.best == truth, adequate, fit.converged])
        plausible, first, adequate, converged = np.transpose(rows)
        print(
            f"{truth}, 2,000 values: missing from plausible in "
            f"{share((~plausible).tolist(), 'at most 7%', high=0.07)}\n    first {first.sum()}, "
            f"adequate {adequate.sum()}, converged {converged.sum()}",
            flush=True,
        )


if __name__ == "__main__":
    parts = {"coverage": coverage, "ranks": ranks, "families": families}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--replicates", type=int, default=500)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ss.ConvergenceWarning)  # They are counted instead.
    for part in arguments.parts:
        parts[part](arguments.replicates)
