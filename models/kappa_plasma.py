"""Particle speeds in a plasma whose temperature fluctuates: the kappa distribution.

The model infers κ and the thermal speed from 2,000 simulated speeds, with β integrated out. The
site "speed" is a fresh particle of the true plasma, and so has an exact law.
"""

import numpy as np
import numpyro
from numpyro import distributions as dist

import superstat as ss

maxwell = ss.local.Maxwell(dim=3)


def plasma(kappa, thermal_speed):
    mixing = ss.convert(maxwell, kappa=kappa, thermal_speed=thermal_speed).mixing
    return ss.Superstatistics(maxwell, mixing)


truth = plasma(kappa=3.5, thermal_speed=40.0)  # km/s


def model(speeds):
    kappa = numpyro.deterministic("kappa", 0.5 + numpyro.sample("excess", dist.LogNormal(1, 1)))
    thermal_speed = numpyro.sample("thermal_speed", dist.LogNormal(np.log(50), 1))
    numpyro.sample("speeds", plasma(kappa, thermal_speed), obs=speeds)
    ss.joint("speed", truth)


data = {"speeds": np.asarray(truth.icdf(np.random.default_rng(0).random(2000)))}
exact = {"speed": truth}
