"""Forecasts one step ahead on real series, beside the best of four GARCH models with hindsight.

    python benchmarks/series_forecasts.py [--series wind nox]

All are fitted to the first 60% of a series and scored on the rest, with their parameters held. The
GARCH models are those of the package `arch`, with Student errors and an AR mean, of order 1 or of
ours. They cannot take gaps or rounding, so gaps are closed up for all, and scores are densities.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from arch import arch_model
from arch.data import frenchdata, sp500, wti
from scipy import stats

import superstat as ss

DATA = Path(__file__).parents[2] / "shared/data"
RIVALS = {
    "GARCH": {"vol": "GARCH"},
    "GJR": {"vol": "GARCH", "o": 1},
    "EGARCH": {"vol": "EGARCH", "o": 1},
    "FIGARCH": {"vol": "FIGARCH"},
}
BATCHES = 20


def logger(column):
    path = DATA / "TOA5_6843.ts_Above_2012_06_07_1245.dat"
    return pd.read_csv(path, skiprows=[0, 2, 3])[column]


def marylebone(column):
    return pd.read_csv(DATA / "marylebone_hourly_1998_2005.csv.gz")[column]


def weather(column):
    path = DATA / "knmi_etmgeg_251.txt"
    return pd.read_csv(path, skiprows=51, skipinitialspace=True)[column]


SERIES = {
    "sp500": lambda: 100 * np.log(sp500.load()["Adj Close"]).diff(),
    "wti": lambda: 100 * np.log(wti.load()["DCOILWTICO"].dropna()).diff(),
    "wind": lambda: logger("Ux").diff(),
    "nox": lambda: marylebone("nox").diff(),
    "market": lambda: frenchdata.load()["Mkt-RF"],
    "humidity": lambda: logger("h2o").diff(),
    "air": lambda: weather("TG").diff(),
    "gusts": lambda: weather("FXX").diff(),
}


def garch_scores(x, end, lags, settings):
    unit = x[:end].std()
    model = arch_model(x / unit, mean="AR", lags=lags, dist="t", rescale=False, **settings)
    fitted = model.fit(last_obs=end, disp="off")
    held, freedom = model.fix(fitted.params), fitted.params["nu"]
    scale = held.conditional_volatility * np.sqrt(1 - 2 / freedom)
    return stats.t.logpdf(held.resid[end:], freedom, scale=scale[end:]) - np.log(unit)


def race(name):
    x = SERIES[name]().dropna().to_numpy()
    end, started = round(0.6 * len(x)), time.perf_counter()
    series = ss.fit_series(x[:end], progress=False)
    ours, seconds = series.one_step(x[end:]), time.perf_counter() - started
    with warnings.catch_warnings(action="ignore"):
        theirs = {
            f"AR({lags}), {rival}": garch_scores(x, end, lags, settings)
            for rival, settings in RIVALS.items()
            for lags in {1, 1 if series.autoregression is None else len(series.autoregression)}
        }
    best = max(theirs, key=lambda rival: theirs[rival].mean())
    leads = 1000 * (ours["log_density"].to_numpy() - theirs[best])
    error = stats.sem([part.mean() for part in np.array_split(leads, BATCHES)])
    low, high = stats.binom.interval(0.95, len(leads), 0.01)
    print(
        f"| {name} | {len(x):,} | {series.dynamics}, {series.best} | {best} | {leads.mean():.1f} ± "
        f"{error:.1f} | {np.sum(ours['pit'] < 0.01)}; {np.sum(ours['pit'] > 0.99)} | {low:.0f} to "
        f"{high:.0f} | {seconds:.0f} s |",
        flush=True,
    )
    return series


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--series", nargs="+", choices=list(SERIES), default=list(SERIES))
    print("Series, values, our model, best rival, our lead in thousandths of a nat a step, misses")
    print("at 1% below and above, their 95% band, our time")
    for name in parser.parse_args().series:
        race(name)
