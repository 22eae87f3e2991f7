"""Every other public call and command: cold and warm, on a small and a large input.

Cold is the first call in a process whose cache is empty, with the imports that it needs beyond
NumPyro. Warm is a second call on other values; for a command, a second process.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import superstat as ss

MODELS = Path(__file__).parents[1] / "models"


def waits(size, seed):
    return np.rint(20 * np.random.default_rng(seed).pareto(2.5, size))


def velocities(size, seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=size) / np.sqrt(rng.gamma(3, 1 / 3, size // 40).repeat(40))


def law(seed):
    return ss.Superstatistics(ss.local.Gaussian(), ss.mixing.LogNormal(0.1 * seed, 0.6))


def of_fit(call):
    def prepare(size, seed):
        fit = ss.fit(waits(size, seed), "exponential")
        return lambda: call(fit)

    return prepare


def of_values(make, call):
    return lambda size, seed: lambda x=make(size, seed): call(x)  # noqa: B008


def sampled(entry):
    def model(x):
        import numpyro
        from numpyro import distributions as dist

        q, b = numpyro.sample("q", dist.Uniform(1, 2)), numpyro.sample("b", dist.LogNormal(-2, 2))
        numpyro.factor("x", x.log_likelihood(ss.QExponential(q, b)))

    return of_values(waits, lambda x: getattr(ss, entry)(model, {"x": ss.summarise(x, xmin=1)}))


def random_chain(size, seed):
    columns = np.random.default_rng(seed).random((size, size))
    return lambda: ss.markov.Chain(columns / columns.sum(axis=0)).stationary()


EDGES = np.append(0, np.geomspace(1, 1e4, 40)) - 0.5
USUAL = (2000, 1_000_000)
CALLS = {
    "`fit_binned`": (
        of_values(
            lambda *given: np.histogram(waits(*given), EDGES)[0],
            lambda x: ss.fit_binned(EDGES, x, "exponential"),
        ),
        USUAL,
    ),
    "`fit_mixing`": (of_values(waits, lambda x: ss.fit_mixing(x, "exponential")), USUAL),
    "`fit_series`": (of_values(velocities, lambda x: ss.fit_series(x)), (2000, 50_000)),
    "`local_kurtosis`": (of_values(velocities, lambda x: ss.local_kurtosis(x)), (2000, 200_000)),
    "`simulate`": (lambda size, seed: lambda: ss.simulate(law(seed), size, T=40), USUAL),
    "`law.log_prob`, log-normal": (
        lambda size, seed: lambda x=velocities(size, seed): np.asarray(law(seed).log_prob(x)),  # noqa: B008
        USUAL,
    ),
    "`summarise` and `sample`": (sampled("sample"), USUAL),
    "`summarise` and `compare_samplers`": (sampled("compare_samplers"), USUAL),
    "`fit.exceedance`": (of_fit(lambda fit: fit.exceedance([100, 1000])), USUAL),
    "`fit.return_level`": (of_fit(lambda fit: fit.return_level([100, 1e6])), USUAL),
    "`fit.q_by_threshold`": (of_fit(lambda fit: fit.q_by_threshold), USUAL),
    "`fit.cross_check`": (of_fit(lambda fit: fit.cross_check("chi2")), USUAL),
    "`fit.plot`": (of_fit(lambda fit: fit.plot("fit.png")), USUAL),
    "`export`": (of_fit(lambda fit: ss.export(fit, "tables")), USUAL),
    "`save` and `load`": (of_fit(lambda fit: (ss.save(fit, "fit.nc"), ss.load("fit.nc"))), USUAL),
    "`markov.Chain.stationary`": (random_chain, (50, 2000)),
}
COMMANDS = {
    "`superstat series`": (["series", "{}"], (2000, 50_000)),
    "`superstat fit --diff 1`": (["fit", "{}", "--local", "gaussian", "--diff", "1"], USUAL),
    "`superstat sample`": (["sample", MODELS / "hidden_cells.py"], ()),
    "`superstat compare`": (["compare", MODELS / "train_delays.py"], ()),
    "`superstat demo`": (["demo"], ()),
}


def seconds(function, *arguments, **options):
    started = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - started


def in_this_process(name):
    import numpyro  # noqa: F401

    prepare, (small, large) = CALLS[name]
    print(json.dumps([seconds(prepare(*each)) for each in [(small, 1), (small, 2), (large, 3)]]))


def run(words, folder):
    environment = os.environ | {"SUPERSTAT_CACHE": f"{folder}/cache"}
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, check=True)


def command_times(words, sizes, folder):
    for seed, size in enumerate([*sizes[:1], *sizes] or [0, 0]):
        values = velocities(size, seed)
        np.savetxt(path := f"{folder}/x.txt", values.cumsum() if "--diff" in words else values)
        yield seconds(run, ["-m", "superstat", *(str(word).format(path) for word in words)], folder)


def main():
    print("| Call | Sizes | Cold | Warm | Large |\n|---|---|---|---|---|")
    for name, (job, sizes) in (CALLS | COMMANDS).items():
        with TemporaryDirectory() as folder:
            if name in CALLS:
                times = json.loads(run([Path(__file__).resolve(), name], folder).stdout)
            else:
                times = list(command_times(job, sizes, folder))
        cells = [f"{taken:.2g} s" if taken < 10 else f"{taken:.0f} s" for taken in times]
        cells += [""] * (3 - len(cells))
        print(
            f"| {name} | {'; '.join(f'{x:,}' for x in sizes)} | {' | '.join(cells)} |", flush=True
        )


if __name__ == "__main__":
    in_this_process(sys.argv[1]) if sys.argv[1:] else main()
