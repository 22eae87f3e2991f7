"""What a comparison looks at: each site's components, and the speed of a vector."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from numpyro.distributions import Distribution

from superstat.compiling import float64_on_cpu
from superstat.errors import InputError
from superstat.sampling import diagnostics
from superstat.sampling.draws import Draws

MAX_COMPONENTS = 32


@dataclass(frozen=True)
class Quantities:
    """Scalars that come from one site, and share one call of the exact cdf if there is one."""

    labels: list[str]
    series: dict[str, np.ndarray]  # For each sampler: (quantity, chain, draw).
    cdf: Callable[[np.ndarray], np.ndarray] | None  # Of an array (point, quantity).
    total: int  # How many there are, with those left out.


class HasCdf(Protocol):
    def cdf(self, value: np.ndarray, /) -> ArrayLike: ...


ExactLaw: TypeAlias = HasCdf | Distribution


def _is_vector_law(law: Any) -> bool:
    return hasattr(law, "component") and hasattr(law, "speed")


def _cdf(name: str, law: Any, shape: tuple[int, ...], points: np.ndarray) -> np.ndarray:
    shaped = np.array(points, float).reshape(len(points), *shape)
    with float64_on_cpu():
        values = np.asarray(law.cdf(shaped), float)
    if not np.all((values > -1e-9) & (values < 1 + 1e-9)):
        raise InputError(
            f"The cdf of exact[{name!r}] is NaN or outside [0, 1] within the range of the draws. "
            "Check its parameters, and that it is the law of this site."
        )
    return np.clip(values, 0, 1).reshape(points.shape)


def check_exact(exact: object, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Refuse exact laws that do not fit the model's sites, before any time is spent on sampling."""
    if not isinstance(exact, Mapping):
        raise InputError(
            f"exact must be a dict from site names to laws, not {type(exact).__name__}."
        )
    for name, law in exact.items():
        if name not in shapes:
            raise InputError(
                f"exact names the site {name!r}, but the model's latent and deterministic sites "
                f"are {list(shapes)}."
            )
        scalar = law.component if _is_vector_law(law) else law
        if not callable(getattr(scalar, "cdf", None)):
            raise InputError(
                f"exact[{name!r}] needs a cdf method, and {type(law).__name__} has none."
            )
        probe = np.full((1, *shapes[name]), 0.5)
        try:
            with float64_on_cpu(), np.errstate(all="ignore"):
                shape = np.shape(scalar.cdf(probe))
        except (ValueError, TypeError, NotImplementedError) as error:
            raise InputError(
                f"The cdf of exact[{name!r}] cannot take that site's values, whose shape is "
                f"{shapes[name]}: {error!r}"
            ) from error
        if shape != probe.shape:
            raise InputError(
                f"exact[{name!r}] does not fit that site's shape {shapes[name]}: for values of "
                f"shape {probe.shape}, its cdf has the shape {shape}."
            )


def _quantities(label: str, name: str, sites: Mapping[str, np.ndarray], law: Any) -> Quantities:
    shape = next(iter(sites.values())).shape[2:]
    labels = diagnostics.labels(label, shape)
    # With an exact law, every component is checked.
    kept = slice(None, None, 1 if law is not None else -(-len(labels) // MAX_COMPONENTS))
    series = {sampler: diagnostics.components(site)[kept] for sampler, site in sites.items()}
    cdf = None if law is None else partial(_cdf, name, law, shape)
    return Quantities(labels[kept], series, cdf, len(labels))


def gather(runs: Mapping[str, Draws], exact: Mapping[str, ExactLaw]) -> list[Quantities]:
    """The quantities of all sites, those with an exact law first."""
    first = next(iter(runs.values()))
    found = []
    for name in dict.fromkeys([*exact, *first]):
        sites = {sampler: run[name] for sampler, run in runs.items()}
        law: Any = exact.get(name)
        if not first[name].size:
            continue
        vector = _is_vector_law(law)
        found.append(_quantities(name, name, sites, law.component if vector else law))
        if law is not None and first[name].ndim > 2:
            centre = np.asarray(law.loc) if vector else 0.0
            speeds = {k: np.hypot.reduce(site - centre, axis=-1) for k, site in sites.items()}
            label = f"|{name} − loc|" if np.any(centre) else f"|{name}|"
            found.append(_quantities(label, name, speeds, law.speed if vector else None))
    return found


def featured(groups: list[Quantities]) -> list[Quantities]:
    """Those worth showing: the ones with an exact law, if there are any."""
    return [group for group in groups if group.cdf] or groups
