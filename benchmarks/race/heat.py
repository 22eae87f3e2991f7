"""One sampler on one model, in a process of its own. It prints its findings as a line of JSON."""

import fcntl
import json
import os
import sys
import time
import warnings
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import jax
import numpy as np

from superstat.mcmc.devices import available_cores

from . import jax_peers, native_peers, ours
from .cases import CASES, Unavailable
from .judge import judge

ENTRANTS = {
    "ours": ours.OURS,
    "own_form": ours.OWN_FORM,
    "chees": jax_peers.BLACKJAX_CHEES,
    "blackjax_nuts": jax_peers.BLACKJAX_NUTS,
    "nutpie": native_peers.NUTPIE,
    "cmdstan": native_peers.CMDSTAN,
    "numpyro": jax_peers.NUMPYRO,
    "numpyro_as_typed": jax_peers.NUMPYRO_AS_TYPED,
}
# The race's seeds begin at 1, so that luck in the search does not carry over.
_SEARCH_SEED = 0


@contextmanager
def _locked(path, kind=fcntl.LOCK_EX):
    """Among the heats that run side by side."""
    with path.open("w") as file:
        fcntl.flock(file, kind)
        yield


def _true_quantiles(name, case, folder):
    path = Path(folder, f"{name}.npz")
    with _locked(path.with_suffix(".lock")):
        if not path.exists():
            np.savez(path, **case.quantiles())
    return dict(np.load(path))


def _import_ahead(sampler):
    """No sampler's clock includes its imports."""
    modules = {
        "ours": ["superstat.sampling.sample"],
        "own_form": ["superstat.sampling.sample"],
        "chees": ["blackjax"],
        "blackjax_nuts": ["blackjax"],
        "nutpie": ["nutpie", "pymc", "numba"],
        "cmdstan": ["cmdstanpy"],
    }
    for module in modules.get(sampler, []):
        try:
            __import__(module)
        except ImportError:
            raise Unavailable(f'{module} is not installed: pip install ".[benchmarks]"') from None


def _undisturbed(run):
    """A run, and about the seconds that it takes with the machine to itself."""

    def processor_seconds():
        return time.process_time() + sum(os.times()[2:4])

    started = processor_seconds()
    result = run(_SEARCH_SEED)
    if jax.default_backend() != "cpu":
        return result, result.seconds
    return result, min(result.seconds, (processor_seconds() - started) / available_cores())


def search(entrant, name, case, quantiles, settings, turn):
    """Change one setting at a time, and keep each change that gives a faster right answer."""

    def speed(settings):
        run = entrant.build(name, case, **settings)
        with turn():
            result, seconds = _undisturbed(run)
            if seconds < 0.2:
                seconds = min(seconds, *(_undisturbed(run)[1] for _ in range(2)))
        verdict = judge(result.sites, quantiles, case.reference_draws)
        print(f"  {settings}: {verdict['ess'] / seconds:,.0f} {verdict['fault'] or ''}", flush=True)
        return verdict["fault"] is None, verdict["ess"] / seconds

    choices = entrant.choices(name, case)
    best = {setting: values[0] for setting, values in choices.items()} | settings
    if all(len(values) == 1 for values in choices.values()):
        return best
    fastest = speed(best)
    for setting, values in choices.items():
        for value in [value for value in values if value != best[setting]]:
            if (found := speed(best | {setting: value})) > fastest:
                best, fastest = best | {setting: value}, found
                if found[0]:
                    break  # The remaining values lie on the other side.
    return best


def race(entrant, name, case, quantiles, settings, seeds, turn):
    """A record of each seed's run, and the seconds until the first was done."""
    compiling = native_peers.stan_program(name)[1] if entrant is native_peers.CMDSTAN else 0.0
    # Ours compiles within its first run. The peers have compiled before theirs, or do so in all.
    is_ours = entrant in (ours.OURS, ours.OWN_FORM)
    started = time.perf_counter()
    run = entrant.build(name, case, **settings)
    compiling += time.perf_counter() - started
    with turn(fcntl.LOCK_SH if is_ours else fcntl.LOCK_EX):
        started = time.perf_counter()
        result = run(seeds[0])
        first_seconds = compiling + time.perf_counter() - started
    records, result = [], None if is_ours else result
    for seed in seeds:
        with turn():
            result = result or run(seed)
        verdict = judge(result.sites, quantiles, case.reference_draws)
        records.append(result._asdict() | verdict | {"seed": seed, "sites": None})
        result = None
    return records, first_seconds


def main(name, sampler, settings, seeds, folder):
    """Without `seeds`, it searches for the sampler's best settings."""
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", sampler != "nutpie")
    warnings.simplefilter("ignore")
    _import_ahead(sampler)
    case, entrant = CASES[name](), ENTRANTS[sampler]
    quantiles = _true_quantiles(name, case, folder)
    turn = partial(_locked, Path(folder, "device.lock"))
    if not seeds:
        return {"settings": search(entrant, name, case, quantiles, settings, turn)}
    records, first_seconds = race(entrant, name, case, quantiles, settings, seeds, turn)
    found = {"runs": records, "first_seconds": first_seconds}
    if sampler == "ours":
        found["bare_gradients_per_second"] = ours.bare_gradients_per_second(case, turn)
    return found | {"device": jax.devices()[0].device_kind, "cores": available_cores()}


if __name__ == "__main__":
    try:
        print(json.dumps(main(**json.loads(sys.argv[1]))))
    except Unavailable as reason:
        print(json.dumps({"skipped": str(reason)}))
