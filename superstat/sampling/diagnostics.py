"""ESS, R-hat and Monte Carlo errors from ArviZ, and the judgement of a run.

Arrays here have the shape (component, chain, draw).
"""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import fft, special

MAX_R_HAT = 1.01
MIN_ESS = 400
# A divergence marks an attempt to enter a region that the chains cannot explore. Attempts for
# each effective draw are of the order of the probability that is missed there.
MAX_DIVERGENCES_PER_ESS = 0.002
MIN_DRAWS = 8
_MAX_EXAMINED = 64
# The quick check ends its sum of autocorrelations one term earlier than ArviZ.
_CAUTION, _FEWEST_FOR_QUICK = 0.92, 100
_BLOCK_NUMBERS, _CACHED_NUMBERS = 2**21, 2**14


def labels(name: str, shape: tuple[int, ...]) -> list[str]:
    return [f"{name}[{','.join(map(str, at))}]" for at in np.ndindex(shape)] if shape else [name]


def components(site: np.ndarray) -> np.ndarray:
    """A view of a site, which has the shape (chain, draw, ...), with its components first."""
    return site.reshape(*site.shape[:2], -1).transpose(2, 0, 1)


def blocks(series: np.ndarray) -> Iterator[np.ndarray]:
    """Copies in float64 of a few components at a time, to bound the memory used."""
    length = max(1, _BLOCK_NUMBERS // (series.shape[1] * series.shape[2]))
    for first in range(0, len(series), length):
        yield np.ascontiguousarray(series[first : first + length], float)


def _measure(function: str, series: np.ndarray, **options: object) -> np.ndarray:
    """An ArviZ statistic, and NaN where it means nothing. ArviZ gives a constant full marks."""
    from arviz_stats.base import array_stats  # Slow to import.

    result = np.full(len(series), np.nan)
    usable = np.isfinite(series).all(axis=(1, 2)) & (series != series[:, :1, :1]).any(axis=(1, 2))
    if series.shape[2] >= MIN_DRAWS and usable.any():
        series = series[usable]
        if function == "rhat" and series.shape[1] == 1:
            # ArviZ wants two chains, so a single one is compared with itself by halves.
            series = series[..., : series.shape[2] // 2 * 2].reshape(len(series), 2, -1)
        with np.errstate(all="ignore"):
            result[usable] = getattr(array_stats, function)(series, **options)
    return result


def ess_of_mean(series: np.ndarray) -> np.ndarray:
    """For series of about unit size: ArviZ takes tiny ones for constants."""
    return _measure("ess", series, method="mean")


def r_hat_of_mean(series: np.ndarray) -> np.ndarray:
    """The split form without ranks, for quantities that take few values."""
    return _measure("rhat", series, method="split")


def _r_hat(series: np.ndarray, superchains: int | None) -> np.ndarray:
    """Rank-normalised: the split form, or the nested one (Margossian and others, 2024)."""
    if superchains is None:
        return _measure("rhat", series)
    members = np.arange(superchains).repeat(series.shape[1] // superchains)
    return _measure("rhat_nested", series, superchain_ids=members)


def mixing(series: np.ndarray, superchains: int | None = None) -> dict[str, np.ndarray]:
    return {
        "ess_bulk": _measure("ess", series, method="bulk"),
        "ess_tail": _measure("ess", series, method="tail", prob=0.05),
        "r_hat": _r_hat(series, superchains),
    }


@np.errstate(all="ignore")
def cautious_mixing(series: np.ndarray, superchains: int | None = None) -> dict[str, np.ndarray]:
    """As `mixing`, with an ESS on the low side.

    It takes a tenth of the time of ArviZ, which also takes half a second to import.
    """
    count, chains, half = *series.shape[:2], series.shape[2] // 2
    if superchains or chains == 1 or half < _FEWEST_FOR_QUICK or not np.isfinite(series).all():
        return mixing(series, superchains)
    halves = np.concatenate([series[..., :half], series[..., -half:]], axis=1).reshape(count, -1)
    size, rising = halves.shape[1], np.sort(halves)
    folded = abs(halves - (rising[:, size // 2, None] + rising[:, size // 2 - 1, None]) / 2)
    whole = rising if series[0].size == size else np.sort(series.reshape(count, -1))
    tails = [whole[:, int(level * (whole.shape[1] - 1)), None] for level in (0.05, 0.95)]
    features = [_normal_scores(np.concatenate([folded, halves])), *(halves <= x for x in tails)]
    centred = np.concatenate(features).reshape(4, count, 2 * chains, half)
    means = centred.mean(axis=3)
    centred -= means[..., None]
    within = np.einsum("fcnd,fcnd->fc", centred, centred) / (size - 2 * chains)
    pooled = within * (half - 1) / half + means.var(axis=2, ddof=1)
    r_hat = np.sqrt(pooled / within)[:2].max(axis=0)
    ess = _CAUTION * size / np.maximum(_geyer_time(centred[1:], within[1:], pooled[1:]), 1)
    if not ((ess > 0) & np.isfinite(r_hat)).all():
        return mixing(series)
    return {"ess_bulk": ess[0], "ess_tail": ess[1:].min(axis=0), "r_hat": r_hat}


def _geyer_time(centred: np.ndarray, within: np.ndarray, pooled: np.ndarray) -> np.ndarray:
    """The autocorrelation time of chains (..., chain, draw), by the initial monotone sequence."""
    chains, draws = centred.shape[-2:]
    length = fft.next_fast_len(2 * draws, real=True)
    waves = fft.rfft(centred, length)
    power = (waves.real**2 + waves.imag**2).sum(axis=-2) / (chains * draws)
    covariances = fft.irfft(power, length)[..., : draws // 2 * 2]
    correlations = 1 - (within[..., None] - covariances) / pooled[..., None]
    correlations[..., 0] = 1
    pairs = np.maximum(correlations[..., ::2] + correlations[..., 1::2], 0)
    return 2 * np.minimum.accumulate(pairs, axis=-1).sum(axis=-1) - 1


def _normal_scores(rows: np.ndarray) -> np.ndarray:
    """Of the ranks within each row. Ties share their mean rank."""
    size = rows.shape[1]
    rising = (rows.argsort() + size * np.arange(len(rows))[:, None]).ravel()
    ordered, scores = rows.ravel()[rising], np.empty(rows.size)
    is_edge = np.concatenate([[True], ordered[1:] != ordered[:-1], [True]])
    is_edge[::size] = True
    edges = is_edge.nonzero()[0]
    lengths = edges[1:] - edges[:-1]
    scores[rising] = _half_rank_scores(size)[2 * (edges[:-1] % size) + lengths].repeat(lengths)
    return scores.reshape(rows.shape)


@lru_cache(4)
def _half_rank_scores(size: int) -> np.ndarray:
    return special.ndtri((np.arange(1, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4))


def rough_autocorrelation_time(positions: np.ndarray) -> float:
    """Of the slowest coordinate of (draw, dimension, chain), from the means of half-chains."""
    half = len(positions) // 2
    if half < 2:
        return math.inf
    halves = np.concatenate([positions[:half], positions[half : 2 * half]], axis=2)
    with np.errstate(all="ignore"):
        within = halves.var(axis=0, ddof=1).mean(axis=1)
        ratio = halves.mean(axis=0).var(axis=1, ddof=1) / within
    if not np.isfinite(ratio).all():
        return math.inf
    # The largest of many noisy ratios is high by chance, by about this factor (Wilson–Hilferty).
    spread = 2 / (9 * (halves.shape[2] - 1))
    luck = (1 - spread + math.sqrt(2 * spread * math.log(len(within)))) ** 3
    return float(half * ratio.max() / luck)


def describe(
    series: np.ndarray, interval: float, superchains: int | None = None
) -> dict[str, np.ndarray]:
    """The columns of a summary."""
    levels = {"median": 0.5, "lower": (1 - interval) / 2, "upper": (1 + interval) / 2}
    with np.errstate(all="ignore"):
        mean, sd = series.mean(axis=(1, 2)), series.std(axis=(1, 2))
        standard = (series - mean[:, None, None]) / sd[:, None, None]
        quantiles = np.quantile(series, list(levels.values()), axis=(1, 2))
        if np.isinf(series).any():  # Nothing lies between two infinities.
            quantiles = np.quantile(series, list(levels.values()), axis=(1, 2), method="nearest")
        columns = dict(zip(levels, quantiles, strict=True)) | {"mean": mean, "sd": sd}
        for name, level in levels.items():
            columns[f"mcse_{name}"] = _measure("mcse", series, method="quantile", prob=level)
        columns["mcse_mean"] = sd / np.sqrt(ess_of_mean(standard))
        # By the delta method. ArviZ 0.8's own figure is 30% high.
        squares = standard**2
        columns["mcse_sd"] = sd * squares.std(axis=(1, 2)) / (2 * np.sqrt(ess_of_mean(squares)))
    return columns | mixing(series, superchains)


def broken_chains(sites: Mapping[str, np.ndarray], stats: Mapping[str, np.ndarray]) -> list[str]:
    """Faults that ESS and R-hat cannot be relied on to show."""
    moved = stats["moved"]
    chains, draws = moved.shape
    if draws < MIN_DRAWS:
        return [f"{draws} draws a chain are too few to judge. Ask for more draws."]
    problems = []
    steps = np.arange(draws)
    stalls = 1 + (steps - np.maximum.accumulate(steps * moved, axis=1)).max(axis=1)
    stuck = np.count_nonzero(stalls > max(draws / 3, min(draws - 1, 30)))
    if stuck:
        problems.append(
            f"{stuck} of {chains} chains are stuck: they stayed at one point for up to "
            f"{max(stalls)} of {draws} draws. Let the sampler learn its step size, raise "
            "target_accept, or write a hierarchy in non-centred form. A proposal of your own may "
            "be too wide, or have lighter tails than the target."
        )
    # Values that are rounded to a bound are the same in chains that are far apart.
    records = [*sites.values(), stats.get("log_density", moved)]
    endings = {b"".join(rows[i, -8:].tobytes() for rows in records) for i in range(chains)}
    if len(endings) < chains and not stuck:
        problems.append(
            f"Only {len(endings)} of {chains} chains differ, so they are no check on each other. "
            "Give every chain its own random numbers."
        )
    return problems


def _joined(series: np.ndarray, superchains: int | None) -> np.ndarray:
    """With the chains of each superchain end to end."""
    return series.reshape(len(series), superchains, -1) if superchains else series


def _sluggishness(series: np.ndarray) -> np.ndarray:
    """A cheap stand-in for R-hat: the share of variance that lies between stretches of chain."""
    count, chains, draws = series.shape
    pieces = max(2, min(16 // chains, draws // 4))
    series = series[..., : draws // pieces * pieces].reshape(count, chains * pieces, -1)
    with np.errstate(all="ignore"):
        centred = series - series.mean(axis=(1, 2), keepdims=True)
        distance = abs(centred)
        features = (centred > 0, distance > distance.mean(axis=(1, 2), keepdims=True), centred)
        shares = [part.mean(axis=2).var(axis=1) / part.var(axis=(1, 2)) for part in features]
    return np.nan_to_num(shares).max(axis=0)


def _overflows(site: np.ndarray) -> bool:
    """The end of the floats acts as a wall, within which a flat density looks well sampled."""
    return site.dtype.kind == "f" and not np.all(abs(site) < 1e-4 * np.finfo(site.dtype).max)


class Health(NamedTuple):
    effective_draws: float
    r_hat: float
    problems: tuple[str, ...]


def examine(
    sites: Mapping[str, np.ndarray],
    stats: Mapping[str, np.ndarray],
    superchains: int | None = None,
    measure: Callable[[np.ndarray, int | None], dict[str, np.ndarray]] = mixing,
) -> Health:
    """Judge a run. Of many components, those that look worst at a glance get the full tests."""
    broken = broken_chains(sites, stats)
    if broken:
        return Health(np.nan, np.nan, tuple(broken))
    problems = [
        f"The site {name!r} has values that are not finite, or nearly so. Check the model for an "
        "improper posterior, or for overflow."
        for name, site in sites.items()
        if _overflows(site)
    ]
    names = [label for name, site in sites.items() for label in labels(name, site.shape[2:])]
    views = [components(site) for site in sites.values() if site.size]
    rows = [row for view in views for row in view]
    chosen = np.arange(len(rows))
    if len(rows) > _MAX_EXAMINED:
        scores = [
            _sluggishness(_joined(block, superchains)) for view in views for block in blocks(view)
        ]
        chosen = np.argsort(-np.concatenate(scores))[:_MAX_EXAMINED]
    at_once = max(1, _CACHED_NUMBERS // stats["moved"].size)
    found = [
        measure(np.array([rows[i] for i in chosen[at : at + at_once]], float), superchains)
        for at in range(0, len(chosen), at_once)
    ]
    ess = np.array([x for one in found for x in np.fmin(one["ess_bulk"], one["ess_tail"])])
    r_hat = np.array([x for one in found for x in one["r_hat"]])
    if np.isnan(ess).all():
        return Health(np.nan, np.nan, (*problems, "No site varies, so there is nothing to judge."))

    worst, least = np.fmax(r_hat, 0).argmax(), np.fmin(ess, np.inf).argmin()
    if r_hat[worst] > MAX_R_HAT:
        kind = "nested R-hat" if superchains else "R-hat"
        problems.append(
            f"The chains disagree: {kind} is {r_hat[worst]:.3f} for "
            f"{names[chosen[worst]]}, above {MAX_R_HAT}. Ask for more draws and warmup. If it "
            "stays high, look for several modes, or for a parameter that neither data nor prior "
            "pins down."
        )
    if ess[least] < MIN_ESS:
        problems.append(
            f"There are only {ess[least]:.0f} effective draws of {names[chosen[least]]}, and "
            f"{MIN_ESS} are needed. Ask for more draws, or reparameterise the model."
        )
    divergences = int(stats["diverging"].sum())
    if divergences > MAX_DIVERGENCES_PER_ESS * ess[least]:
        problems.append(
            f"{divergences} of {stats['diverging'].size} proposals diverged or met a density that "
            "is NaN, so part of the target may be missing. Raise target_accept; write a hierarchy "
            "in non-centred form (ss.joint does); or declare the constraint that keeps the "
            "density from being NaN."
        )
    return Health(float(ess[least]), float(r_hat[worst]), tuple(problems))
