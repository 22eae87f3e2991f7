"""Tails of a forecast that adapt to its recent surprises."""

import numpy as np
import pytest
from scipy import special, stats
from support import FALSE_ALARM_RATE

from superstat.series.tail_widths import TailWidths

WIDTHS = TailWidths(np.array([0.1, 0.4]), np.array([-0.2, -0.3]))


def test_the_gain_is_the_density_of_the_stretched_law_over_the_models():
    scores = np.linspace(-7, 7, 28_001)
    chances = special.ndtr(scores)
    density = stats.norm.pdf(scores) * np.exp(WIDTHS.log_gain(chances, chances))
    below = np.cumsum(density) * (scores[1] - scores[0])
    np.testing.assert_allclose(below, WIDTHS.below(chances), atol=3e-4)
    low, high = np.array([[0, 0.002, 0.3, 0.95], [0.002, 0.3, 0.95, 1]])
    shares = (high - low) * np.exp(WIDTHS.log_gain(low, high))
    np.testing.assert_allclose(np.cumsum(shares), WIDTHS.below(high))
    np.testing.assert_allclose(WIDTHS.above(1 - high), 1 - WIDTHS.below(high), atol=1e-12)


def test_independent_steps_each_have_the_stretched_chances():
    low, high = 0.001, 0.003
    found = WIDTHS.of_any(np.array(1 - (1 - low - high) ** 30), low / (low + high), 30)
    assert found == pytest.approx(1 - (1 - WIDTHS.below(low) - WIDTHS.above(high)) ** 30)
    assert WIDTHS.of_any(np.array([0.0, 1.0]), 1.0, 5).tolist() == [0, 1]


@pytest.mark.parametrize(("lower", "upper"), [(1, 1), (1.25, 0.85)])
def test_misses_come_at_their_rate_where_the_tails_have_changed(lower, upper):
    scores = np.random.default_rng(0).normal(size=30_000)
    pit = special.ndtr(scores * np.where(scores < 0, lower, upper))
    pit[::7] = np.nan
    before, _ = TailWidths.none().along(pit)
    adapted = before.below(pit)[5000:]
    count = np.count_nonzero(~np.isnan(adapted))
    for misses in (adapted < 0.01, adapted > 0.99):
        assert stats.binomtest(misses.sum(), count, 0.01).pvalue > FALSE_ALARM_RATE


def test_a_width_uses_only_earlier_values():
    pit = np.random.default_rng(0).random(500)
    whole, (_, halfway) = TailWidths.none().along(pit)[0], TailWidths.none().along(pit[:250])
    np.testing.assert_array_equal(np.array(whole)[..., 250], halfway)
    np.testing.assert_array_equal(halfway.along(pit[250:])[0].upper, whole.upper[:, 250:])
