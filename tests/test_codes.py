"""Codes for missing values are told from true extremes. Nothing here compiles."""

import numpy as np
import pytest
from scipy import stats
from support import FALSE_ALARM_RATE

from superstat.data.codes import likely_code, marked

RNG = np.random.default_rng(0)
KINDS = {
    "waits": RNG.pareto(3, 5000),
    "rounded waits": RNG.exponential(0.5, 2000).round(2),
    "returns": RNG.standard_t(5, 5000) / 3,
    "rounded returns": RNG.normal(0, 1, 300).round(1),
    "counts": RNG.poisson(1.5, 2000).astype(float),
    "levels": (3 + 0.02 * RNG.normal(size=3000).cumsum()).round(2),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("code", "count"),
    [
        (99.0, 1),
        (-99.9, 1),
        (-888, 1),
        (7777, 30),
        (2147483647, 30),
        (999999.99, 30),
        (-32768, 1),
        (-200, 30),
        (1e20, 1),
        (9.96921e36, 1),
        (-3.4028235e38, 2),
    ],
)
def test_a_code_is_found_among_values_of_any_kind(kind, code, count):
    values = np.concatenate([KINDS[kind], [np.nan], [code] * count])
    assert likely_code(values) == code
    blurred = np.float32(values).astype(float)
    assert likely_code(blurred) == blurred[-1]
    assert np.isnan(marked(blurred, [code])).sum() == count + 1


@pytest.mark.parametrize("kind", ["waits", "rounded waits", "counts"])
@pytest.mark.parametrize("count", [30, 1500])
def test_a_heap_of_minus_one_is_a_code_where_nothing_else_is_negative(kind, count):
    values = np.append(KINDS[kind], [-1] * count)
    assert likely_code(values) == -1
    assert likely_code(values, low=0) is None


@pytest.mark.parametrize("code", [9.999, 3.712])
def test_a_heap_beyond_a_gap_is_a_code_whatever_its_digits(code):
    assert likely_code(np.append(np.linspace(0, 0.2, 900).round(3), [code] * 30)) == code


@pytest.mark.parametrize("count", [1, 20])
def test_codes_side_by_side_do_not_hide_each_other(count):
    values = np.append(KINDS["waits"], [999, 999.9] * count)
    first = likely_code(values)
    assert {first, likely_code(marked(values, [first]))} == {999, 999.9}


def test_a_code_that_is_cut_off_hides_no_other():
    values = np.append(KINDS["waits"], [-999, 9999])
    assert likely_code(values, low=0) == 9999
    assert likely_code(values, high=100) == -999
    assert likely_code(values, low=0, true=[9999]) is None


def test_zero_is_a_code_among_pressures_and_not_on_dry_days():
    zeros = np.zeros(3000)
    assert likely_code(np.append(1013 + 9 * KINDS["returns"], zeros[:9])) == 0
    assert likely_code(np.append(1 + KINDS["waits"], zeros)) is None
    assert likely_code(np.append(KINDS["rounded waits"], zeros)) is None


@pytest.mark.parametrize("extreme", [-22.6, 263.25, -731.4, 1000.0])
@pytest.mark.parametrize("kind", KINDS)
def test_a_crash_or_a_flood_is_no_code(kind, extreme):
    assert likely_code(np.append(KINDS[kind], extreme)) is None


def test_true_tails_seldom_pass_for_codes():
    rng, runs, alarms = np.random.default_rng(1), 1500, 0
    laws = [
        lambda size: rng.pareto(rng.uniform(0.5, 4), size),
        lambda size: rng.standard_t(rng.uniform(1, 5), size),
        lambda size: rng.lognormal(0, rng.uniform(0.3, 3), size),
        lambda size: rng.poisson(rng.lognormal(rng.uniform(-1, 4), 1, size)) / 10,
    ]
    for run in range(runs):
        values = 10 * laws[run % 4](int(20 * 500 ** rng.random())) * (1 + 9 * (run % 5 == 0))
        alarms += likely_code(values.round([0, 1, 12][run % 3])) is not None
    # The docs promise fewer than one in 1,000.
    assert stats.binom(runs, 1e-3).sf(alarms - 1) > FALSE_ALARM_RATE
