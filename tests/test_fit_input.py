"""What `ss.fit` takes, and what it refuses before anything compiles."""

from decimal import Decimal

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpyro import distributions as dist
from scipy import stats

import superstat as ss
from superstat.data.columns import as_column

WAITS = stats.lomax(3).rvs(400, random_state=0)
RETURNS = stats.t(3).rvs(400, random_state=0)
COUNTS = np.random.default_rng(0).poisson(3, 400)
TIED = np.where(np.arange(400) % 2, RETURNS, 0.0)
SPIKED = np.append(np.zeros(1000), stats.expon(0, 4).rvs(9000, random_state=0).round(1))
PRIOR = dist.LogNormal()


@pytest.mark.parametrize(
    "column",
    [
        [1, None, 3],
        (1.0, float("nan"), Decimal(3)),
        np.float32([1, np.nan, 3]),
        np.ma.masked_equal([1, -999, 3], -999),
        np.ma.masked_invalid([1, np.inf, 3]),
        pd.Series([1, None, 3], dtype="Int64", index=[7, 8, 9]),
        pd.Series([1, pd.NA, 3], dtype=object),
        pl.Series([1, None, 3]),
        jnp.array([1, np.nan, 3]),
    ],
)
def test_any_kind_of_column_gives_the_same_values(column):
    np.testing.assert_array_equal(as_column(column), [1, np.nan, 3])


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([0.5, -0.2, 3], {}, r'values\[1\] = -0.2\).*local="gaussian"'),
        ([1, 2, 2.5], {"local": "poisson"}, r"whole numbers.*values\[2\] = 2.5"),
        ([*WAITS, np.inf], {}, r"finite.*values\[400\] = inf"),
        ([7, 7, 7], {}, "all 3 values are 7"),
        ([], {}, "empty"),
        ([np.nan] * 20, {}, "all 20 values are missing"),
        (WAITS[:9], {}, "at least 10 values, but there are only 9"),
        (WAITS, {"xmin": 1e6}, "only 0 within xmin"),
        (WAITS * 1e120, {}, "Change their unit"),
        (pd.DataFrame({"wait": WAITS}), {}, r"table\['wait'\]"),
        (pl.DataFrame({"wait": WAITS}), {}, r"table\['wait'\]"),
        (WAITS.reshape(-1, 2), {}, r"shape is \(200, 2\)"),
        ([1.5, 2.5, "n/a"], {}, r"values\[2\] is 'n/a'"),
        ("delays.csv", {}, "it is one str"),
        (np.arange(20).astype("m8[s]"), {}, "need a unit"),
        (WAITS > 1, {}, "real numbers"),
        (TIED, {"local": "gaussian"}, r"200 of the 400 values \(50.0%\) are exactly 0"),
        (TIED.round(6), {"local": "gaussian"}, "ties would drive the fit"),
        (abs(TIED), {"resolution": 0}, "ties would drive the fit"),
        (SPIKED, {}, "exactly 0.*ties would drive the fit"),
        (WAITS, {"censored": WAITS > 1, "xmax": 3}, "may lie beyond xmax"),
        (WAITS, {"priors": {"n": stats.gamma(3)}}, "prior of 'n'.*NumPyro distribution"),
        (WAITS, {"local": "lomax"}, 'local must be "exponential"'),
        (WAITS, {"local": ss.local.Gaussian(dim=3)}, "Maxwell"),
        (WAITS, {"local": ss.local.Pareto(1.0)}, "values >= 1"),
        (WAITS, {"xmin": 2, "xmax": 1}, "xmin must lie below"),
        (WAITS, {"xmin": "1"}, "xmin must be a number"),
        (WAITS, {"resolution": -1}, "resolution must be"),
        (WAITS, {"rounding": "floor"}, "rounding must be one of"),
        (np.floor(WAITS), {"rounding": "up"}, "no value can be 0"),
        (COUNTS, {"local": "poisson", "resolution": 5}, "fit_binned"),
        (COUNTS, {"local": "poisson", "families": ["stretched"]}, "no family 'stretched'"),
        (WAITS, {"dependence": "yes"}, "dependence must be"),
        (np.sort(WAITS), {"dependence": True}, "sorted"),
        (WAITS, {"cluster": [1, 2, 3]}, "each of the 400 values"),
        (WAITS, {"cluster": ["a", "b"] * 200}, "at least 3"),
        (WAITS, {"cluster": ["a", None, "b", "c"] * 100}, r"cluster\[1\] is missing"),
        (WAITS, {"censored": WAITS}, r"censored\[0\]"),
        (WAITS, {"censored": WAITS > 0}, "not censored"),
        (WAITS, {"families": []}, "families must be a list"),
        (WAITS, {"families": [ss.Family("chi2", dist.Delta, {"v": PRIOR})]}, "is taken"),
        (WAITS, {"priors": {"chi2": {"q": PRIOR}}}, "'n', 'beta0'"),
        (WAITS, {"priors": {"chi2": {"n": 5}}}, "NumPyro distribution"),
        (WAITS, {"priors": {"s": PRIOR}}, "Name the family"),
        (WAITS, {"seed": -1}, "seed"),
    ],
)
def test_bad_input_is_named_before_anything_compiles(values, options, message, compilations):
    with pytest.raises(ss.InputError, match=message):
        ss.fit(values, **{"local": "exponential"} | options)
    assert not compilations


@pytest.mark.parametrize(
    ("edges", "counts", "message"),
    [
        ([1, 2, 3], [9, 9, 9], "not their centres"),
        ([9, 9, 9], [0, 1, 2, 3], "wrong way round"),
        ([0, 2, 1, 3], [9, 9, 9], r"edges\[2\] = 1"),
        ([0, 1, 2, 3], [0.5, 0.3, 0.2], r"counts\[0\] = 0.5.*densities"),
        ([-2, -1, 1, 3], [9, 9, 9], r"counts\[0\] = 9"),
        ([0, 1, 2, 3], [90, 0, 9], "3 bins"),
    ],
)
def test_a_bad_histogram_is_named(edges, counts, message):
    with pytest.raises(ss.InputError, match=message):
        ss.fit_binned(edges, counts, "exponential")
