"""A particle in a double well, under a fluctuating inverse temperature β.

No formula gives this marginal, nor an elementary one for Z(β). `Boltzmann` computes Z(β), HMC
samples the position and β together, and the exact law to compare with is quadrature.
"""

import superstat as ss


def potential(x):
    return (x**2 - 1) ** 2 + 0.2 * x  # The tilt makes the left well the deeper one.


law = ss.Superstatistics(ss.local.Boltzmann(potential), ss.mixing.LogNormal(mu=1.0, s=1.0))


def model():
    ss.joint("x", law)


exact = {"x": law}
