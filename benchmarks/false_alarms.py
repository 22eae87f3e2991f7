"""How often `compare_samplers` errs, over many seeds.

    python benchmarks/false_alarms.py --seeds 500 --samplers hmc
    python benchmarks/false_alarms.py --seeds 50 --samplers hmc,nuts
    python benchmarks/false_alarms.py --seeds 25 --samplers metropolis

Every model here is right, so each "disagree" is a false alarm. Alarms at 0.1% are too rare to
count well, so the table also counts the runs that would have alarmed at 1% and at 5%. The last
column tests the same draws against an exact law whose n is 20% too large.
"""

import argparse
from collections import Counter

import numpyro
import pandas as pd
from numpyro import distributions as dist
from scipy import stats

import superstat as ss
from superstat.cli.models import SAMPLERS


def law(local, n, beta0):
    return ss.Superstatistics(local, ss.mixing.ChiSquare(n, beta0))


def centred_exponential():
    numpyro.sample("u", dist.Exponential(numpyro.sample("beta", dist.Gamma(2.5, 5.0))))


def centred_gaussian():
    """A funnel, whose rare long stays in the tails make errors hard to estimate."""
    beta = numpyro.sample("beta", dist.Gamma(1.5, 1.5))
    numpyro.sample("u", dist.Normal(0.0, beta**-0.5).expand([3]))


def velocities(n):
    return law(ss.local.Gaussian(dim=3), n, 1.0)


# The model, its n, and the exact law of "u" as a function of n.
CASES = {
    "exponential": (centred_exponential, 5, lambda n: stats.lomax(n / 2, scale=n)),
    "gaussian": (lambda: ss.joint("u", velocities(3)), 3, velocities),
    "centred_gaussian": (centred_gaussian, 3, velocities),
    "poisson": (
        lambda: ss.joint("u", law(ss.local.Poisson(), 3, 4.0)),
        3,
        lambda n: stats.nbinom(n / 2, n / (n + 8)),
    ),
}


def study(name, samplers, seeds):
    model, n, exact = CASES[name]
    counts = Counter()
    for seed in range(seeds):
        result = ss.compare_samplers(
            model, samplers=samplers, exact={"u": exact(n)}, seed=seed, progress=False
        )
        wrong = ss.Comparison(result.draws, {"u": exact(1.2 * n)})
        counts["runs"] += 1
        counts["inconclusive"] += result.verdict == "inconclusive"
        counts["disagree"] += result.verdict == "disagree"
        counts["p < 1%"] += result.p_value < 0.01
        counts["p < 5%"] += result.p_value < 0.05
        counts["wrong n caught"] += wrong.verdict == "disagree"
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--samplers", default="hmc,nuts")
    parser.add_argument("--models", default=",".join(CASES))
    options = parser.parse_args()
    chosen = [getattr(ss, SAMPLERS[name])() for name in options.samplers.split(",")]
    rows = {name: study(name, chosen, options.seeds) for name in options.models.split(",")}
    print(pd.DataFrame.from_dict(rows, orient="index").to_string())
