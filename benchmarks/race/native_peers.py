"""nutpie and CmdStan, with a chain for each core."""

import json
import logging
import os
import re
import time
from functools import cache
from pathlib import Path

import jax
import numpy as np

from superstat.mcmc.devices import available_cores

from .cases import CASES, ROOT, Unavailable
from .entrant import Entrant, Result
from .jax_peers import COMPILER_OPTIONS, COSTLY, flattened, near_mode

CHAINS = max(2, available_cores())


def _from_jax(case):
    """nutpie's model of the NumPyro density, and a function from what it stores to the sites."""
    from nutpie.compiled_pyfunc import from_pyfunc

    size, density, constrain = flattened(case)
    program = jax.jit(jax.value_and_grad(density), compiler_options=COMPILER_OPTIONS)
    program(np.zeros(size))
    mode = np.asarray(jax.jit(lambda: near_mode(density, np.zeros((1, size)))[0])())

    def evaluate(position):
        value, gradient = program(position)
        return float(value), np.asarray(gradient)

    model = from_pyfunc(
        size,
        lambda: evaluate,
        lambda *_: lambda position: {"position": position.copy()},
        [np.dtype(float)],
        [(size,)],
        ["position"],
        make_initial_point_fn=lambda seed: np.random.default_rng(seed).normal(mode, 1e-3),
    )
    constrain_all = jax.jit(jax.vmap(jax.vmap(constrain)))
    return model, lambda stored: jax.device_get(constrain_all(stored["position"].values))


@cache
def _nutpie_model(name, backend):
    import nutpie

    case = CASES[name]()
    if backend == "jax":
        return _from_jax(case)
    from . import pymc_models

    model = nutpie.compile_pymc_model(pymc_models.build(name, case.data), backend="numba")
    return model, lambda stored: {site: stored[site].values for site in case.sites}


def _nutpie(name, case, backend, warmup, low_rank, accept):
    import nutpie

    model, sites_in = _nutpie_model(name, backend)

    def run(seed):
        started = time.perf_counter()
        sampler = nutpie.sample(
            model,
            draws=case.draws[0] // CHAINS,
            tune=warmup,
            chains=CHAINS,
            cores=CHAINS,
            seed=seed + 1,
            target_accept=accept,
            low_rank_modified_mass_matrix=low_rank,
            save_warmup=False,
            progress_bar=False,
            blocking=False,
        )
        # The clock stops before the draws are converted for ArviZ.
        sampler._sampler.wait(None)
        seconds = time.perf_counter() - started
        trace = sampler.wait()
        return Result(sites_in(trace.posterior), seconds, int(trace.sample_stats["n_steps"].sum()))

    return run


def _nutpie_choices(name, case):
    if name == "volatility":  # Runs are slow, so few are tried.
        return {"backend": ["jax"], "low_rank": [False], "warmup": [150], "accept": [0.8]}
    return {
        "backend": ["numba", "jax"] if name in COSTLY else ["numba"],
        "low_rank": [False, True],
        "warmup": [150, 75, 400],
        "accept": [0.8, 0.7, 0.9],
    }


def stan_program(name):
    """The compiled program, and the seconds that compiling took. Both are kept, as it is slow."""
    import cmdstanpy

    logging.getLogger("cmdstanpy").disabled = True
    try:
        cmdstanpy.cmdstan_path()
    except ValueError:
        raise Unavailable("CmdStan is not installed, or CMDSTAN is not set") from None
    code = (Path(__file__).parent / "stan" / f"{name}.stan").read_text()
    source = ROOT / "build" / "stan" / f"{name}.stan"
    record = source.with_suffix(".json")
    if not (record.exists() and source.read_text() == code):
        source.parent.mkdir(parents=True, exist_ok=True)
        source.write_text(code)
        started = sum(os.times()[2:4])  # The compiler uses one core, so this is its time alone.
        program = cmdstanpy.compile_stan_file(source, force=True, stanc_options={"O1": True})
        record.write_text(json.dumps([str(program), sum(os.times()[2:4]) - started]))
    return json.loads(record.read_text())


def _stan_seconds(fit):
    """Stan's own clock leaves out starting the processes and reading their files."""
    texts = (Path(file).read_text()[-500:] for file in fit.csv_files)
    return max(float(re.search(r"([\d.e+-]+) seconds \(Total\)", text)[1]) for text in texts)


def _cmdstan(name, case, warmup, dense, accept):
    import cmdstanpy

    model = cmdstanpy.CmdStanModel(exe_file=stan_program(name)[0])
    sizes = {f"{key}_size": len(value) for key, value in case.data.items() if np.ndim(value)}

    def run(seed):
        fit = model.sample(
            case.data | sizes,
            chains=CHAINS,
            parallel_chains=CHAINS,
            seed=seed + 1,
            iter_warmup=warmup,
            iter_sampling=case.draws[0] // CHAINS,
            metric="dense_e" if dense else "diag_e",
            adapt_delta=accept,
            inits={"mu": 0.0, "s": 1.0, "T": 20.0} if name == "volatility" else None,
            show_progress=False,
        )
        sites = {site: fit.stan_variable(site) for site in case.sites}
        sites = {site: rows.reshape(CHAINS, -1, *rows.shape[1:]) for site, rows in sites.items()}
        return Result(sites, _stan_seconds(fit), int(fit.method_variables()["n_leapfrog__"].sum()))

    return run


def _cmdstan_choices(name, case):
    if name == "volatility":
        return {"warmup": [150], "dense": [False], "accept": [0.8]}
    return {
        "warmup": [150, 400] if name == "cells" else [150, 75, 400],
        "dense": [False] if name == "cells" else [True, False],
        "accept": [0.8, 0.7, 0.9],
    }


NUTPIE = Entrant(_nutpie, _nutpie_choices)
CMDSTAN = Entrant(_cmdstan, _cmdstan_choices)
