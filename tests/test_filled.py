"""Stretches that were interpolated or held are told from measured ones."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import FALSE_ALARM_RATE
from test_fit_laws import table

from superstat.data.filled import filled_differences, filled_in

LENGTH = 5000
WRITTEN = {
    "exact": lambda x: x,
    "float32": lambda x: np.float32(x).astype(float),
    "six digits": lambda x: np.array([float(f"{each:.6g}") for each in x]),
    "hundredths": lambda x: x.round(2),
    "tenths": lambda x: x.round(1),
}


def walk(rng, length=LENGTH, time_scale=1):
    """Its steps follow the q-Gaussian with n = 6, so q = 9/7."""
    beta = rng.gamma(3, 1 / 3, length).repeat(time_scale)[:length]
    return np.cumsum(rng.normal(size=length) / beta**0.5)


def gaps(length):
    return (np.arange(LENGTH) + 60) % 150 < length


@pytest.mark.parametrize("written", WRITTEN)
@pytest.mark.parametrize("how", ["line, then rounded", "rounded, then line", "held"])
def test_filled_stretches_are_marked(written, how):
    write, lost = WRITTEN[written], gaps(25)
    holed = pd.Series(write(walk(np.random.default_rng(0), time_scale=50))).mask(lost)
    levels = (holed.ffill() if how == "held" else holed.interpolate()).to_numpy()
    levels = np.array(write(levels) if how == "line, then rounded" else levels)
    levels[[5, 6, 1010]] = np.nan
    marks = filled_in(levels)
    # A line that rises by less than a step at a time is like a calm spell.
    assert marks[lost].mean() > 0.9
    # A measured value beside a stretch may fall in line by chance.
    assert marks[~lost].sum() < lost.sum() / 25
    assert filled_differences(np.diff(levels))[lost[1:]].mean() > 0.9


@pytest.mark.parametrize(
    ("fill", "length", "decimals"),
    [("pchip", 12, 2), ("cubic", 24, 1), ("held", 4, 2), ("held", 12, 1)],
)
def test_splines_and_many_short_holds_are_marked(fill, length, decimals):
    lost = gaps(length)
    holed = pd.Series(walk(np.random.default_rng(0))).round(decimals).mask(lost)
    levels = holed.ffill() if fill == "held" else holed.interpolate(fill)
    marks = filled_in(levels.round(decimals).to_numpy())
    assert marks[lost].mean() > 0.75
    # A fourth difference reaches two values beyond each end of a stretch.
    assert marks[~lost].sum() < 4 * lost.sum() / length


def test_single_values_are_marked_where_the_levels_are_continuous():
    holed = pd.Series(walk(np.random.default_rng(0))).mask(gaps(1))
    for filled in (holed.interpolate(), holed.ffill()):
        np.testing.assert_array_equal(filled_in(filled.to_numpy()), gaps(1))


def test_honest_walks_are_seldom_marked():
    rng, alarms = np.random.default_rng(0), []
    styles = [
        *WRITTEN.values(),
        np.rint,
        lambda x: 5 * np.rint(x / 5),
        lambda x: np.log(np.rint(3000 + 3 * x)),
    ]
    for run in range(160):
        levels = styles[run % 8](walk(rng, int(50 * 60 ** rng.random()), [1, 10, 50][run % 3]))
        alarms.append(filled_in(levels).any() or filled_differences(np.diff(levels)).any())
    # Lines and held values each have a rate of one in 1,000.
    assert stats.binom(len(alarms), 2e-3).sf(sum(alarms) - 1) > FALSE_ALARM_RATE


@pytest.mark.parametrize(
    "levels",
    [[], [np.nan] * 50, [3.0] * 50, np.arange(500.0), np.sin(np.arange(3000) / 100).round(4)],
)
def test_a_series_without_noise_is_not_marked(levels):
    assert not filled_in(np.array(levels)).any()


def test_a_slow_signal_that_rests_within_a_coarse_step_is_not_held():
    pressure = table("TOA5_6843.ts_Above_2012_06_07_1245.dat", skiprows=[0, 2, 3])["press"]
    assert not filled_in(pressure.to_numpy()).any()
    assert not filled_differences(np.diff(pressure)).any()
