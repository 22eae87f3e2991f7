"""Log density and log survival against 40-digit quadrature."""

import json

import jax
import numpy as np
import pytest
from catalogue import assert_close
from support import ROOT

import superstat as ss

RECORDS = json.loads((ROOT / "tests/data/marginals.json").read_text())
LOCALS = {
    "exponential": ss.local.Exponential(),
    "gaussian": ss.local.Gaussian(),
    "maxwell": ss.local.Maxwell(),
    "poisson": ss.local.Poisson(),
    "quartic": ss.local.Boltzmann(lambda u: u**4 / 4),
    "double_well": ss.local.Boltzmann(lambda u: (u**2 - 1) ** 2),
}
MIXINGS = {
    "chi2": ss.mixing.ChiSquare,
    "inverse_chi2": ss.mixing.InverseChiSquare,
    "lognormal": ss.mixing.LogNormal,
}


def cases():
    for local in LOCALS:
        is_boltzmann = isinstance(LOCALS[local], ss.local.Boltzmann)
        for mixing in MIXINGS:
            has_closed_form = mixing == "chi2" and not is_boltzmann
            for method in ("auto", "quadrature") if has_closed_form else ("auto",):
                for x64 in (True, False):
                    quick = has_closed_form and method == "auto"
                    quick |= x64 and local == "exponential"
                    if local == "quartic" and not x64 and mixing != "chi2":
                        continue  # The double well takes the same path in float32.
                    marks = () if quick else pytest.mark.slow
                    yield pytest.param(local, mixing, method, x64, marks=marks)


@pytest.mark.parametrize(("local", "mixing", "method", "x64"), list(cases()))
def test_reference_values(local, mixing, method, x64):
    first, second, u, log_density, log_survival = np.array(
        [
            [*record["params"].values(), record["u"], record["logpdf"], record["logsf"]]
            for record in RECORDS
            if (record["local"], record["mixing"]) == (local, mixing)
            and (x64 or record["params"].get("n", 0) <= 400)
        ],
        float,
    ).T
    bound = 1e-8 if x64 else 1e-3
    with jax.enable_x64(x64):
        law = ss.Superstatistics(LOCALS[local], MIXINGS[mixing](first, second), method=method)
        found = law.log_prob(u)
        assert found.dtype == (np.float64 if x64 else np.float32)
        assert_close(found, log_density, bound)
        if local != "double_well":
            assert_close(law.log_survival(u), log_survival, bound)
