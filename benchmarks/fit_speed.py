"""The time and memory of `ss.fit`, against SciPy's point estimate. Run nothing else meanwhile."""

import time
import tracemalloc

import numpy as np
from scipy import stats

import superstat as ss

REPEATS = 3


def seconds(function):
    started = time.perf_counter()
    return function(), time.perf_counter() - started


def waits(size, seed):
    return stats.lomax(3, scale=2).rvs(size, random_state=seed)


def race(size, repeats, targets):
    """`targets` maps the families of each fit to its limit, as a multiple of SciPy's time."""
    theirs, ours, draws = [], {families: [] for families in targets}, []
    for seed in range(repeats):
        x = waits(size, seed)
        theirs.append(seconds(lambda x=x: stats.lomax.fit(x, floc=0))[1])
        for families, times in ours.items():
            fit, taken = seconds(lambda x=x, f=families: ss.fit(x, "exponential", families=f))
            times.append(taken)
            draws.append(fit["chi2"].effective_draws)
    print(f"{size:,} values: SciPy {np.median(theirs):.2f} s; least ESS {min(draws):,.0f}")
    for families, times in ours.items():
        ratios = np.divide(times, theirs)
        print(
            f"  {families or 'all five'}: {np.median(times):.2f} s, ratio {np.median(ratios):.2f} "
            f"({ratios.min():.2f} to {ratios.max():.2f}; target under {targets[families]})"
        )


if __name__ == "__main__":
    first = seconds(lambda: ss.fit(waits(1000, 99), "exponential"))[1]
    print(f"First call, all five families, with imports and compiling: {first:.1f} s")
    race(10**6, REPEATS, {"chi2": 1, None: 5})
    race(10**7, REPEATS, {"chi2": 0.25})
    for name, x in {"continuous": waits(10**7, 0), "rounded": waits(10**7, 0).round(2)}.items():
        # This sees NumPy's arrays. What JAX holds does not depend on the number of values.
        tracemalloc.start()
        ss.fit(x, "exponential", xmin=0.01)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"Memory beyond 10⁷ {name} values: {peak / 1e9:.2f} GB (target under 1)")
