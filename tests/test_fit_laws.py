"""Fits under the other local laws, on real data, and with no family assumed.

Each test takes one law's cases together, as each law compiles programs of its own.
"""

import runpy

import numpy as np
import pandas as pd
import pytest
from fits import assert_likelihood_is, assert_near, waits
from scipy import stats
from support import ROOT

import superstat as ss

pytestmark = pytest.mark.slow
DATA = ROOT.parent / "shared/data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="The public data sets are not at hand.")
CHI2 = {"families": ["chi2"], "dependence": False}


def student(n, beta0, loc=0.0):
    return stats.t(n, loc, beta0**-0.5)


def test_signed_values():
    rng = np.random.default_rng(0)
    x = rng.standard_t(3, 2000)
    same = [ss.fit(unit * x, "gaussian", **CHI2) for unit in (1, 1e-9, 1e12)]
    for found in same:
        assert np.median(found["chi2"]["q"]) == pytest.approx(
            np.median(same[0]["chi2"]["q"]), abs=1e-4
        )
    assert_likelihood_is(same[0], "chi2", lambda **p: student(**p).logpdf(x).sum())
    law = student(*(same[0]["chi2"][name] for name in ("n", "beta0", "loc")))
    for side, level, exact in [("lower", -9, law.cdf(-9)), ("both", 9, law.cdf(-9) + law.sf(9))]:
        row = same[0].exceedance(level, side).iloc[0]
        assert np.mean(exact < row["median"]) == pytest.approx(0.5, abs=4.5 * 0.5 / 1000**0.5)
        period = 1 / row["median"]
        assert same[0].return_level(period, side)["median"].iloc[0] == pytest.approx(
            level, rel=1e-3
        )
    assert set(same[0].tail_check["side"]) == {"upper", "lower"}
    assert np.all(same[0].q_by_threshold["upper"] > 1.3)

    plain = ss.fit(rng.normal(size=5000), "gaussian")
    assert (plain.best, plain.has_mixing, plain.converged) == ("unmixed", False, True)
    assert ss.fit(rng.random(3000), "gaussian").light_tails

    cusped = stats.gennorm(0.7, 3).rvs(30_000, random_state=rng)
    for values, exact in [
        (cusped, lambda law: law.logpdf(cusped).sum()),
        (w := np.rint(cusped / 4), lambda law: np.log(law.cdf(w + 0.5) - law.cdf(w - 0.5)).sum()),
    ]:
        found = ss.fit(values, "gaussian", families=["stretched"], dependence=False)
        assert_likelihood_is(
            found, "stretched", lambda s, k, loc, f=exact: f(stats.gennorm(k, loc, s))
        )


def test_differences_of_rounded_values_have_triangular_cells():
    steps = np.diff(np.rint(np.cumsum(np.random.default_rng(0).standard_t(3, 50_000) / 2)))
    found = ss.fit(steps, "gaussian", rounding="difference", **CHI2)
    assert_near(found["chi2"]["q"], 1.5)
    distinct, counts = np.unique(steps, return_counts=True)
    nodes, weights = np.polynomial.legendre.leggauss(40)
    starts = distinct[:, None] - (nodes + 1) / 2

    def exact(**parameters):
        # The earlier value lies anywhere in its cell.
        law = student(**parameters)
        return counts @ np.log((law.sf(starts) - law.sf(starts + 1)) @ weights / 2)

    assert_likelihood_is(found, "chi2", exact)
    assert found.adequate


def test_counts():
    rng = np.random.default_rng(0)

    def law(n, beta0):
        return stats.nbinom(n / 2, n / (n + 2 * beta0))

    for mean in (0.3, 5, 1e5):
        x = rng.poisson(rng.gamma(2, mean / 2, 20_000))
        found = ss.fit(x, "poisson", **CHI2)
        assert_likelihood_is(found, "chi2", lambda x=x, **p: law(**p).logpmf(x).sum())
        assert found.adequate
    assert "q" not in found["chi2"]
    x = rng.poisson(rng.gamma(2, 3, 5000))
    found = ss.fit(np.minimum(x, 15), "poisson", xmin=1, censored=x >= 15, **CHI2)

    def exact(**parameters):
        one, kept = law(**parameters), x[x >= 1]
        return np.sum(np.where(kept >= 15, one.logsf(14), one.logpmf(kept)) - one.logsf(0))

    assert_likelihood_is(found, "chi2", exact)
    middle = law(*(np.median(found["chi2"][name]) for name in ("n", "beta0")))
    assert found.return_level(20)["median"].iloc[0] == middle.isf(middle.sf(0) / 20)
    assert ss.fit(rng.binomial(10, 0.5, 2000), "poisson", **CHI2).light_tails


def test_speeds_and_a_potential_of_ones_own():
    rng = np.random.default_rng(0)
    beta = rng.gamma(2.5, 0.4, 5000)
    speeds = stats.maxwell.rvs(size=5000, random_state=rng) / np.sqrt(beta)
    assert_near(ss.fit(speeds.round(1), "maxwell", **CHI2)["chi2"]["q"], 10 / 8)
    quartic = stats.gennorm(4).rvs(5000, random_state=rng) * (4 / beta) ** 0.25
    found = ss.fit(quartic, ss.local.Boltzmann(lambda u: u**4 / 4), **CHI2)
    assert_near(found["chi2"]["q"], 15 / 11)


def test_a_free_mixing_density_finds_two_levels_and_covers_a_chi2_law():
    rng = np.random.default_rng(0)
    levels = ss.fit_mixing(rng.exponential(1 / rng.choice([1.0, 30.0], 20_000)), "exponential")
    peaks = levels.peaks
    for name, truths in {"beta": [1, 30], "share": [0.5, 0.5]}.items():
        errors = (peaks[f"{name}_upper"] - peaks[f"{name}_lower"]) / 3.92
        assert np.all(abs(peaks[name] - truths) < 4.5 * errors)
    assert "2 separate peaks" in repr(levels)

    assert not levels.light_tails
    assert ss.fit_mixing(rng.random(3000), "exponential").light_tails

    truth, widths = stats.gamma(3, scale=0.5), []
    for size in (20_000, 400):
        found = ss.fit_mixing(waits(size), "exponential")
        # Each of about 20 points leaves this band once in 5,000 times.
        band = found.density(interval=0.9998)
        band = band[band["beta"].between(*truth.ppf([0.01, 0.99]))]
        assert truth.pdf(band["beta"]).clip(band["lower"], band["upper"]).tolist() == list(
            truth.pdf(band["beta"])
        )
        assert len(found.peaks) == 1
        table = found.table
        widths.append(
            np.interp([1.0, 12.0], table["beta"], np.log(table["upper"] / table["lower"]))
        )
    # It is wider for fewer values, and far wider where no value points.
    assert widths[1][0] > 2 * widths[0][0]
    assert widths[0][1] > 5 * widths[0][0]


def table(name, **options):
    return pd.read_csv(DATA / name, **options)


def quakes():
    events = table("usgs_indonesia_2005_2010.csv")
    return pd.to_datetime(events["time"][events["mag"] >= 4.5]).sort_values()


def assert_q(values, local, q, error, **options):
    found = ss.fit(values, local, **{"families": ["chi2"]} | options)
    assert np.median(found["chi2"]["q"]) == pytest.approx(q, abs=error)
    return found


@needs_data
def test_real_waits_and_sizes_give_their_reference_fits():
    flights, every = table("nyc_flights_2013.csv.gz"), {"families": None}
    assert assert_q(flights["arr_delay"], "exponential", 1.2516, 0.0023, xmin=1).count == 133_004
    departures = ss.fit(flights["dep_delay"], "exponential", xmin=1)
    assert not departures.ranking.loc["chi2", "adequate"]
    assert departures.best == "stretched"
    trains = table("birmingham_trains_2016_17.csv.gz")["dep_delay_min"]
    assert assert_q(trains, "exponential", 1.2635, 0.0045, xmin=1, **every).dependent
    # The reference gives no error; this is that of independent values.
    london = table("laqn_CT3_NO_2010.csv")["Value"]
    assert_q(london - london.min(), "exponential", 1.12968, 0.004)
    rain = table("knmi_etmgeg_251.txt", skiprows=51, skipinitialspace=True)["RH"]
    assert_q(rain, "exponential", 1.256, 0.011, xmin=1)
    hours = quakes().diff().dt.total_seconds() / 3600
    assert "chi2" not in assert_q(hours, "exponential", 1.361, 0.010, **every).plausible
    losses = table("danish_fire_1980_1990.csv")["Loss"] - 1
    for resolution in ("auto", 0):
        found = assert_q(losses, "exponential", 1.379, 0.013, resolution=resolution, **every)
        assert np.median(found["lognormal"]["s"]) < 2  # Its zeros could send s to 60.


@needs_data
def test_real_increments_and_counts_give_their_reference_fits():
    assert_q(table("marylebone_hourly_1998_2005.csv.gz")["nox"].diff(), "gaussian", 1.614, 0.005)
    wind = table("TOA5_6843.ts_Above_2012_06_07_1245.dat", skiprows=[0, 2, 3])["Ux"]
    for lag, q in [(1, 1.526), (20, 1.368), (200, 1.108)]:
        assert_q(wind.diff(lag), "gaussian", q, 0.010)
    daily = ss.fit(pd.Series(1, quakes()).resample("D").sum(), "poisson", families=["chi2"])
    assert np.median(daily["chi2"]["n"]) / 2 == pytest.approx(1.527, abs=0.064)


@needs_data
def test_the_kaon_spectrum_gives_its_reference_fit(float64):
    file = runpy.run_path(str(ROOT / "models/tsallis_spectrum.py"))
    data = file["read_hepdata"](DATA / "hepdata_alice_kaons_pp_2760GeV.csv", mass=0.493677)
    draws = ss.sample(file["model"], data)
    assert np.median(draws["q"]) == pytest.approx(1.1404, abs=0.0012)
    assert np.median(draws["T"]) == pytest.approx(0.1928, abs=np.std(draws["T"]))
