"""`ss.fit` beside its yardsticks, in one run. Run nothing else meanwhile."""

import os
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy import stats

import superstat as ss

ONE_FIT = """
import numpy as np, superstat as ss
ss.fit(2 * np.random.default_rng({}).pareto(3, 5000), "exponential")
"""


def seconds(function, *arguments, **options):
    started = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - started


def waits(size, seed):
    return stats.lomax(3, scale=2).rvs(size, random_state=seed)


def returns(size, seed):
    return stats.t(5).rvs(size, random_state=seed)


def new_process(code):
    return seconds(subprocess.run, [sys.executable, "-c", code], check=True)


def compare(job, pair, repeats, target):
    """`pair` takes a seed, and gives our time and the yardstick's."""
    ours, theirs = np.transpose([pair(seed) for seed in range(repeats)])
    ratios = ours / theirs
    print(
        f"| {job} | {np.median(ours):.2f} s | {np.median(theirs):.3g} s | {np.median(ratios):.2g} "
        f"({ratios.min():.2g} to {ratios.max():.2g}) | {target} |",
        flush=True,
    )


def against_lomax(size, families=None):
    def pair(seed):
        x = waits(size, seed)
        return seconds(ss.fit, x, "exponential", families=families), seconds(
            stats.lomax.fit, x, floc=0
        )

    return pair


def against_student(seed):
    x = returns(5000, seed)
    return seconds(ss.fit, x, "gaussian"), seconds(stats.t.fit, x)


def main(folder):
    os.environ["SUPERSTAT_CACHE"] = str(folder / "cache")
    bare = "import numpyro"
    print(f"A first process, with an empty cache: {new_process(ONE_FIT.format(99)):.1f} s")
    ss.fit(waits(1000, 99), "exponential")
    ss.fit(returns(1000, 99), "gaussian").report(folder / "fit.html")

    def report(seed):
        fit = ss.fit(returns(5000, seed), "gaussian")
        return seconds(fit.report, folder / "fit.html"), new_process(bare)

    def process(seed):
        return new_process(ONE_FIT.format(seed)), new_process(bare)

    print("| Job | superstat | Yardstick | Ratio (range) | Target |\n|---|---|---|---|---|")
    compare("5,000 exponential values; `lomax.fit`", against_lomax(5000), 15, 40)
    compare("5,000 Gaussian values; `t.fit`", against_student, 15, 6)
    compare("10⁶ values; `lomax.fit`", against_lomax(10**6), 5, 0.5)
    compare("10⁷ values, χ² alone; `lomax.fit`", against_lomax(10**7, ["chi2"]), 1, 0.25)
    compare("A new process with one fit; `import numpyro`", process, 7, 2)
    compare("`fit.report()`, Gaussian; `import numpyro`", report, 5, 1)
    for name, x in {"continuous": waits(10**7, 0), "rounded": waits(10**7, 0).round(2)}.items():
        # This sees NumPy's arrays. What JAX holds does not depend on the number of values.
        tracemalloc.start()
        ss.fit(x, "exponential", xmin=0.01)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"Memory beyond 10⁷ {name} values: {peak / 1e9:.2f} GB (target under 1)")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary))
