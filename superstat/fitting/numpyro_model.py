"""A fitted family as a plain NumPyro model, over the same likelihood."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypedDict

import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array

from superstat.fitting.families import Peak, Scales
from superstat.fitting.likelihood import Likelihood, log_likelihood, padded
from superstat.fitting.model import FamilyModel
from superstat.fitting.quadrature import Quadrature
from superstat.fitting.subintervals import Points


class ModelData(TypedDict):
    """Only arrays and floats, so that other values of about this number compile nothing."""

    quadrature: dict[str, np.ndarray]
    counts: np.ndarray
    scales: dict[str, float]
    peak: dict[str, float]


def as_numpyro(likelihood: Likelihood) -> tuple[Callable[..., None], ModelData]:
    model = likelihood.model
    quadrature, counts = padded(likelihood.quadrature, likelihood.table.counts)
    data = ModelData(
        quadrature=quadrature.points._asdict()
        | {"rows": quadrature.rows, "links": quadrature.links},
        counts=counts,
        scales={name: float(value) for name, value in model.scales._asdict().items()},
        peak={name: float(value) for name, value in model.peak._asdict().items()},
    )
    return partial(_family_model, model), data


def _family_model(
    model: FamilyModel,
    quadrature: Mapping[str, Array],
    counts: Array,
    scales: Mapping[str, Array],
    peak: Mapping[str, Array],
) -> None:
    priors = model.priors(Scales(**scales))
    parameters = {name: numpyro.sample(name, prior) for name, prior in priors.items()}
    if model.has_q:
        derived = model.derived(parameters)
        for name in ("q", "b"):
            numpyro.deterministic(name, derived[name])
    with np.errstate(over="ignore"):  # In float32, a log weight of nothing is −∞.
        points = Points._make(jnp.asarray(quadrature[name]) for name in Points._fields)
    total = log_likelihood(
        partial(model.log_density, parameters, Peak(**peak)),
        Quadrature._make([points, quadrature["rows"], quadrature["links"]]),
        counts,
        jnp.asarray(parameters["loc"] if model.free_loc else peak["place"]),
    )
    numpyro.factor("values", total)
