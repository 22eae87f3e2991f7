"""Finding how values were recorded, and reducing them to nodes. Nothing here compiles."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy import stats
from support import FALSE_ALARM_RATE, autoregression

from superstat.data import order
from superstat.data.bins import BinMoments, BinScale
from superstat.data.compressed import Support
from superstat.data.first_pass import within
from superstat.data.gauss import PanelRules, rules_for_counts
from superstat.data.parts import Column, parts_of
from superstat.data.prepare import prepare_values
from superstat.data.reading import CheckedOptions
from superstat.data.recording import find_recordings

POSITIVE = Support(0.0, np.inf, False)


def waits(size, seed=0):
    return stats.lomax(3, scale=8).rvs(size, random_state=seed)


def written(style, values):
    return np.array([float(style % value) for value in values])


def prepared(values, **options):
    return prepare_values(parts_of(values), CheckedOptions(POSITIVE, 0.0, **options))


def recordings_of(values):
    recordings, column = find_recordings(Column.of(values))
    return recordings, column.take(np.arange(len(values)))[0].sources


@pytest.mark.parametrize("size", [300, 50_000])
@pytest.mark.parametrize(
    ("record", "step"),
    [
        (np.rint, 1.0),
        (lambda x: np.floor(x / 16), 1.0),
        (lambda x: np.rint(4 * x) / 4, 0.25),
        (lambda x: np.floor(x) + 0.5, 1.0),
        (lambda x: np.rint(x) / 60, 1 / 60),
        (lambda x: np.rint(x) * 1e-9, 1e-9),
        (lambda x: np.rint(x) * 1e12, 1e12),
        (lambda x: written("%.6f", x), 1e-6),
        (lambda x: np.float32(x.round(1)).astype(float), 0.1),
        (lambda x: np.diff(np.float32(680 + x.round(1)).astype(float)), 0.1),
        (lambda x: (np.rint(x) * 0.514444).round(1), 0.514444),
        (lambda x: np.append(np.rint(x), 2.5), 1.0),
        (lambda x: x.round(1) + 1e6 + 0.033, 0.1),
    ],
)
def test_the_step_is_found(record, step, size):
    [recording], _ = recordings_of(record(waits(size)))
    assert recording.digits is None
    assert recording.lattice.step == pytest.approx(step, rel=2e-3)


def test_continuous_values_have_no_step():
    for seed in range(60):
        values = waits([10, 40, 2000][seed % 3], seed) * 10.0 ** (seed - 30)
        for variant in (values, values + 1e7 * values.std(), values * (values > np.median(values))):
            assert recordings_of(variant)[0] == [(None, None)]


@pytest.mark.parametrize("digits", [1, 2, 3])
def test_significant_digits_give_each_decade_its_own_cell(digits):
    [recording], _ = recordings_of(written(f"%.{digits}g", waits(2000)))
    unit = 10.0 ** (1 - digits)
    expected = unit * np.array([[0.1, 0.1], [1, 10], [10, 10], [10, 1]])
    np.testing.assert_allclose(recording.gaps(np.array([0.5, 10.0, 20.0, -10.0])), expected)


@pytest.mark.parametrize("second", [0.1, 0.3, None])
def test_a_step_that_changes_midway_is_found_where_it_changes(second):
    values = waits(9000)
    values[:4000] = np.rint(values[:4000])
    if second:
        values[4000:] = second * np.rint(values[4000:] / second)
    recordings, labels = recordings_of(values)
    steps = np.array([one.lattice.step if one.lattice else 0 for one in recordings])[labels]
    # A few values next to the change lie on both lattices.
    np.testing.assert_allclose(steps[:3980], 1.0)
    np.testing.assert_allclose(steps[4020:], second or 0)


@pytest.mark.parametrize("start", [0.0, None])
def test_nodes_sum_a_log_density_as_the_values_do(start):
    law = stats.t(3) if start is None else stats.lomax(3)
    values = law.rvs(1_000_000, random_state=0)
    batches, axis = order.consecutive_batches(len(values)), BinScale.of(values, start)
    nodes, weights = BinMoments.of(values, batches, 20, axis).nodes(axis)
    logs = law.logpdf(values)
    assert len(nodes) < 8000
    assert weights.sum(axis=0) @ law.logpdf(nodes) == pytest.approx(logs.sum(), abs=1e-4)
    np.testing.assert_allclose(weights @ law.logpdf(nodes), np.bincount(batches, logs), atol=0.01)


def test_a_coarse_lattice_comes_back_as_its_counts():
    values = np.floor(waits(100_000) / 8)
    record = prepared(values).record
    distinct, counts = np.unique(values, return_counts=True)
    np.testing.assert_allclose(record.nodes, distinct, atol=1e-9)
    np.testing.assert_allclose(record.weights.sum(axis=0), counts)


def test_a_gauss_rule_sums_polynomials_exactly():
    rng = np.random.default_rng(0)
    values, counts, axis = np.sort(rng.random(200)), rng.integers(1, 99, 200), BinScale(0.0, 0.1)
    panels = np.array([[0, 3], [3, 90], [90, 200]])
    nodes, weights = PanelRules(axis, values, counts)(panels, 4)
    for panel, (start, stop) in enumerate(panels):
        exact = counts[start:stop] @ np.vander(axis.position(values[start:stop]), 8)
        ours = weights[panel] @ np.vander(axis.position(nodes[panel]), 8)
        np.testing.assert_allclose(ours, exact, rtol=1e-10)
    sizes = np.array([1, 3, 4, 50])
    for size, points, shares in zip(sizes, *rules_for_counts(sizes, 4), strict=True):
        exact = np.vander((np.arange(size) + 0.5) / size, 8).mean(axis=0)
        np.testing.assert_allclose(shares @ np.vander(points, 8), exact, rtol=1e-10)


@pytest.mark.parametrize(
    ("xmin", "rounding", "edge"),
    [(0.3, "nearest", 0.25), (0.21, "nearest", 0.25), (0.3, "down", 0.3), (0.3005, "up", 0.3)],
)
def test_a_cut_conditions_at_the_edge_of_the_first_cell_kept(xmin, rounding, edge):
    record = prepared(np.float32(waits(5000).round(1)).astype(float), xmin=xmin).record
    record = replace(record, rounding=rounding)
    assert record.windows[0][0, :2] == pytest.approx([edge, edge])


def test_a_steep_law_on_a_lattice_is_not_taken_for_a_spike_of_zeros():
    rng = np.random.default_rng(0)
    for size, shape, scale in product([500, 50_000], [0.3, 0.5, 1], [0.3, 3, 30]):
        values = np.floor(scale * rng.weibull(shape, size))
        assert prepared(values, dependence=False).record.count == size


def test_float_noise_loses_no_value_at_a_limit():
    values = np.float32([0.6, 0.7, 0.8, 1.1, 1.2]).astype(float)
    assert within(values, 0.7, 1.1).tolist() == [False, True, True, True, False]


def test_dependence_is_found_where_it_is_and_seldom_elsewhere():
    rng, runs = np.random.default_rng(0), 150
    alarms = sum(prepared(waits(500, seed), resolution=0).is_dependent for seed in range(runs))
    # For positive values the ranks of the values and of their sizes are one, so two tests count.
    assert stats.binom(runs, 2 * order.FALSE_ALARM_RATE).sf(alarms - 1) > FALSE_ALARM_RATE
    held = rng.exponential(1 / rng.gamma(3, size=400).repeat(50))
    drifting = rng.exponential(np.linspace(1, 1.03, 1_000_000))
    assert prepared(held).is_dependent
    assert prepared(drifting).is_dependent
    assert not prepared(held, dependence=False).is_dependent
    assert order.neighbours_correlate(autoregression(rng, (1, 2000), 0.3)[0], 0.0)


def test_sorted_values_have_no_order():
    values = waits(5000)
    distinct, counts = np.unique(np.rint(values), return_counts=True)
    by_count = np.repeat(distinct[np.argsort(counts)], np.sort(counts))
    for variant in (np.sort(values), np.sort(values)[::-1], by_count):
        _, is_dependent, notes = prepared(variant)
        assert not is_dependent
        assert "sorted" in notes[-1]


def test_pooled_clusters_stay_whole():
    labels = np.random.default_rng(0).integers(5000, size=100_000)
    batches = order.cluster_batches(labels, 5000)
    assert len(np.unique(batches)) == order.MOST_CLUSTER_BATCHES
    assert len(np.unique(np.column_stack([labels, batches]), axis=0)) == len(np.unique(labels))
