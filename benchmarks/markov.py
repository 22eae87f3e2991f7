"""The stationary solution of a dense chain, beside a plain linear solve of the same size.

    python benchmarks/markov.py [--states 2000] [--repeats 7]

Run it with nothing else running. Ours is the whole of `ss.markov.Chain(P).stationary()`, with the
checks on P and the search for its classes. Times are medians. The error is the largest relative
one of any entry, on chains whose solution is known: those made from symmetric flows.
"""

import argparse
import time

import numpy as np

import superstat as ss

MOST_TIMES_SLOWER = 20


def two_blocks(states, coupling):
    """A dense chain whose halves are joined by flows of this relative size, and its solution."""
    flows = np.random.default_rng(0).random((states, states))
    side = np.arange(states) < states // 2
    flows = (flows + flows.T) * np.where(side[:, None] == side, 1 + side, coupling)
    totals = flows.sum(axis=0)
    return flows / totals, totals / totals.sum()


def timed(function, *arguments):
    started = time.perf_counter()
    result = function(*arguments)
    return result, time.perf_counter() - started


def race(states, coupling, repeats):
    matrix, exact = two_blocks(states, coupling)
    system, ones = np.eye(states) - matrix + 1, np.ones(states)
    entrants = {
        "ss.markov": lambda: ss.markov.Chain(matrix).stationary(),
        "numpy.linalg.solve": lambda: np.linalg.solve(system, ones),
    }
    medians = []
    for name, entrant in entrants.items():
        solutions, seconds = zip(*(timed(entrant) for _ in range(repeats)), strict=True)
        medians.append(np.median(seconds))
        error = abs(solutions[0] / exact - 1).max()
        print(f"  {name:20} {medians[-1]:6.3f} s   error {error:.1e}")
    return medians[0] / medians[1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--states", type=int, default=2000)
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    for coupling in (1.0, 1e-14):
        print(f"{options.states} states, coupling {coupling:g}")
        ratio = race(options.states, coupling, options.repeats)
        print(f"  {ratio:.1f} times as long; the target is at most {MOST_TIMES_SLOWER}")
