"""The local law that a user names, and whether values can have come from it."""

import math

import numpy as np

from superstat.data.columns import refuse
from superstat.data.compressed import Support
from superstat.errors import InputError
from superstat.laws import local as laws
from superstat.laws.local import NAMED
from superstat.laws.parameters import ends_of


def arguments_of(local: object) -> dict[str, float] | None:
    """None for a law of the user's, or for the text that stands for one in a loaded fit."""
    return local.arguments() if isinstance(local, laws.LocalLaw) else None


def choose_local(local: str | laws.LocalLaw | None) -> laws.LocalLaw:
    if isinstance(local, str) and local.strip().lower() in NAMED:
        return NAMED[local.strip().lower()]()
    if not isinstance(local, laws.LocalLaw):
        raise InputError(
            'local must be "exponential" (waits, delays), "gaussian" (signed values), "maxwell" '
            '(speeds), "poisson" (counts), or a law such as ss.local.Weibull(2). '
            f"It is {local!r}."
        )
    if local.event_shape or local.batch_shape:
        raise InputError(
            f"A fit needs one law of single numbers, not {local!r}. For vectors, fit one "
            "component, or fit their lengths with ss.local.Maxwell(dim)."
        )
    return local


def support_of(local: laws.LocalLaw) -> Support:
    low, high = ends_of(local.support)
    return Support(
        -math.inf if low is None else float(low),
        math.inf if high is None else float(high),
        bool(local.support.is_discrete),
    )


def check_values(support: Support, name: str, column: np.ndarray, used: np.ndarray) -> None:
    """Refuse any of the values marked in `used` that the law of this name cannot give."""
    low, high, is_discrete = support
    law = f"The {name} local law needs"
    signed = ' For signed data such as returns, pass local="gaussian".' if low == 0 else ""
    refuse(
        column,
        used & (column < low),
        f"{law} values >= {low:g}",
        "negative" if low == 0 else "smaller",
        f"To fit only those above a limit, set xmin.{signed}",
    )
    cure = "To fit only those below a limit, set xmax."
    refuse(column, used & (column > high), f"{law} values <= {high:g}", "larger", cure)
    if is_discrete:
        cure = 'For sizes or waiting times, pass local="exponential".'
        fractional = used & (abs(column - np.rint(column)) > 1e-9)
        refuse(column, fractional, f"{law} whole numbers", "not whole", cure)
