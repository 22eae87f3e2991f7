"""`ss.fit_groups` on 1,000 groups of about 2,000 values, against a loop over `ss.fit`.

With --against, it is set against the same call in another revision of this repository.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import superstat as ss

OPTIONS = {"local": "exponential", "families": ["chi2"]}
ROOT, PAIRS = Path(__file__).parents[1], 9


def simulated(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Values, their labels, and each group's true q."""
    rng = np.random.default_rng(0)
    shapes, scales = rng.uniform(2, 6, count), rng.lognormal(0, 2, count)
    labels = rng.permutation(np.arange(count).repeat(rng.integers(1500, 2500, count)))
    return scales[labels] * rng.pareto(shapes[labels]), labels, 1 + 1 / (shapes + 1)


def alone(count: int) -> float:
    values, labels, _ = simulated(count)
    ss.fit(values[labels == 0], **OPTIONS).summary()
    started = time.perf_counter()
    ss.fit_groups(values, by=labels, **OPTIONS)
    return time.perf_counter() - started


def against(revision: str, count: int) -> None:
    """In fresh processes that take turns. The first pair only fills the caches."""

    def seconds(source: Path | str) -> float:
        command = [sys.executable, __file__, "--alone", "--groups", str(count)]
        # Both keep their bytecode, as installed packages do.
        settings = {"PYTHONPATH": str(source), "PYTHONDONTWRITEBYTECODE": ""}
        return float(subprocess.check_output(command, env=os.environ | settings))

    with tempfile.TemporaryDirectory() as other:
        archive = subprocess.check_output(["git", "archive", revision], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=other, check=True)
        ours, theirs = np.transpose([(seconds(ROOT), seconds(other)) for _ in range(1 + PAIRS)][1:])
    low, ratio, high = np.quantile(ours / theirs, [0, 0.5, 1])
    print(
        f"fit_groups {np.median(ours):.1f} s; at {revision} {np.median(theirs):.1f} s; "
        f"ratio {ratio:.3f} ({low:.3f} to {high:.3f})"
    )


def against_loop(count: int, looped: int) -> None:
    values, labels, truths = simulated(count)
    columns = [values[labels == label] for label in range(looped)]
    ss.fit(columns[0], **OPTIONS).summary()  # Imports and compiles, but not for the workers.

    def loop(part: range) -> tuple[list, float]:
        started = time.perf_counter()
        return [ss.fit(columns[i], seed=i, **OPTIONS) for i in part], time.perf_counter() - started

    # Half of the loop comes before and half after, so that a drift in speed hits both alike.
    first, before = loop(range(looped // 2))
    started = time.perf_counter()
    groups = ss.fit_groups(values, by=labels, **OPTIONS)
    together = time.perf_counter() - started
    second, after = loop(range(looped // 2, looped))
    apart = (before + after) * count / looped
    print(f"fit_groups {together:.1f} s; loop {apart:.1f} s; ratio {together / apart:.3f}")

    pairs = [(fit, groups[label]) for label, fit in enumerate(first + second)]
    ours, theirs = ([pair[side]["chi2"]["q"] for pair in pairs] for side in (1, 0))
    spreads = np.array([np.std(draws) for draws in theirs])
    shifts = [np.median(a) - np.median(b) for a, b in zip(ours, theirs, strict=True)] / spreads
    widths = [np.std(draws) for draws in ours] / spreads
    same = np.mean([(a.has_mixing, a.adequate) == (b.has_mixing, b.adequate) for a, b in pairs])
    covered = np.mean((groups.table["q_lower"] < truths) & (truths < groups.table["q_upper"]))
    print(
        f"Medians of q differ by {shifts.mean():+.3f} ± {shifts.std():.3f} posterior standard "
        f"deviations (at most {abs(shifts).max():.2f}).\n"
        f"The ratio of their widths is {widths.mean():.3f} ± {widths.std():.3f}.\n"
        f"{same:.1%} have the same verdicts, and {covered:.1%} of the intervals cover the true q.\n"
        f"{sum(fit['chi2'].sampler == 'hmc' for fit in groups.values())} groups needed HMC, and "
        f"{(~groups.table['converged']).sum()} did not converge."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", type=int, default=1000)
    parser.add_argument("--looped", type=int, help="Loop over only so many, and scale the time.")
    parser.add_argument("--against", metavar="REVISION")
    parser.add_argument("--alone", action="store_true", help="Print only the call's seconds.")
    arguments = parser.parse_args()
    if arguments.against:
        against(arguments.against, arguments.groups)
    elif arguments.alone:
        print(alone(arguments.groups))
    else:
        against_loop(arguments.groups, arguments.looped or arguments.groups)
