"""The several numbers called q, and their kin, for one law with χ² mixing."""

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from superstat.errors import InputError
from superstat.laws.local import NAMED, Exponential, Gaussian, LocalLaw, Maxwell
from superstat.laws.mixing import ChiSquare
from superstat.laws.parameters import Numbers, checked, is_traced


@dataclass(frozen=True, repr=False)
class Conventions:
    """One χ² mixing law in each convention. A field is None where the local law has no such number.

    Attributes:
        n, beta0: The degrees of freedom and the mean of the mixing law.
        q, b: The type-B density is ∝ e_q(−b·E).
        q_type_a: Type A's density is ∝ e_q(−beta0·E) with this q.
        q_mixing: Beck and Cohen's ⟨β²⟩/⟨β⟩².
        kappa, thermal_speed: In three dimensions the density is ∝ (1 + v²/(κ·w²))^(−κ − 1).
        q_survival, survival_scale: The survival function is e_q(−u/scale), as in R's tsallisqexp.
    """

    n: Numbers
    beta0: Numbers
    q: Numbers
    b: Numbers
    q_type_a: Numbers
    q_mixing: Numbers
    kappa: Numbers | None
    thermal_speed: Numbers | None
    q_survival: Numbers | None
    survival_scale: Numbers | None

    @property
    def mixing(self) -> ChiSquare:
        return ChiSquare(self.n, self.beta0)

    def __repr__(self) -> str:
        def shown(value: Numbers) -> str:
            if is_traced(value):
                return str(value)
            return np.array2string(
                np.asarray(value), formatter={"all": "{:.6g}".format}, threshold=6
            )

        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return "\n".join(f"{k:<15} {shown(v)}" for k, v in values.items() if v is not None)


def _one_of(given: dict[str, Any], names: list[str], default: Any) -> tuple[str, Any]:
    found = [(name, given[name]) for name in names if name in given]
    if len(found) > 1 or not (found or default):
        seen = " and ".join(name for name, _ in found) or "none"
        raise InputError(f"convert needs one of {', '.join(names)}, but got {seen}.")
    return found[0] if found else default


def convert(local: LocalLaw | str, **given: ArrayLike) -> Conventions:
    """All conventions, from one number for the shape and one for the scale. Arrays work too.

    Args:
        local: A local law, or "exponential", "gaussian" or "maxwell".
        given: One of n, q, q_type_a, q_mixing, kappa and q_survival; and one of beta0, b,
            thermal_speed and survival_scale. Without the latter, beta0 is 1.
    """
    law = NAMED[local]() if isinstance(local, str) and local in NAMED else local
    power = law.power if isinstance(law, LocalLaw) else None
    if power is None:
        names = [name for name, kind in NAMED.items() if kind().power]
        raise InputError(
            f"convert needs one of {names}, or a local law ∝ β^a·exp(−β·E(u)) with a "
            f"fixed a. {local!r} has no q; for its mixing law, use law.q_mixing."
        )
    mass = law.mass if isinstance(law, Gaussian | Maxwell) else None
    is_waiting = isinstance(law, Exponential)
    shapes, scales = ["n", "q", "q_type_a", "q_mixing"], ["beta0", "b"]
    for applies, shape, scale in [
        (mass is not None, "kappa", "thermal_speed"),
        (is_waiting, "q_survival", "survival_scale"),
    ]:
        if applies:
            shapes, scales = [*shapes, shape], [*scales, scale]
    if unknown := [name for name in given if name not in shapes + scales]:
        raise InputError(
            f"{type(law).__name__} has no {unknown[0]}. Give one of {', '.join(shapes)}, and one "
            f"of {', '.join(scales)}."
        )

    name, value = _one_of(given, shapes, None)
    if name == "n":
        n = checked("convert", name, value)
    elif name == "kappa":
        n = 2 * checked("convert", name, value, 0.5) - 1
    elif name == "q":
        highest = math.inf if is_traced(power) or np.ndim(power) else 1 + 1 / float(power)
        n = checked(
            "convert", "n", 2 / (checked("convert", name, value, 1, highest) - 1) - 2 * power
        )
    else:
        n = 2 / (checked("convert", name, value, 1) - 1)

    name, value = _one_of(given, scales, ("beta0", 1.0))
    value, kappa, widening = checked("convert", name, value), (n + 1) / 2, 1 + 2 * power / n
    if name == "thermal_speed":
        beta0 = n / (kappa * mass * value**2)
    else:
        beta0 = {"beta0": value, "b": value / widening, "survival_scale": 1 / value}[name]
    plasma = (None, None) if mass is None else (kappa, (n / (kappa * mass * beta0)) ** 0.5)
    survival = (1 + 2 / n, 1 / beta0) if is_waiting else (None, None)
    type_b = 1 + 2 / (n + 2 * power), beta0 * widening
    return Conventions(n, beta0, *type_b, 1 + 2 / n, 1 + 2 / n, *plasma, *survival)
