"""Chains and statistical checks that the tests of Markov chains share."""

import numpy as np
from scipy import stats
from support import FALSE_ALARM_RATE

WEIGHTS = np.array([1.0, 6.0, 0.5, 3.0])
# Asymmetric, with a pair of states that it never links and a state that it never keeps.
PROPOSAL = np.array(
    [[0.1, 0.2, 0.0, 0.6], [0.7, 0.3, 0.1, 0.1], [0.0, 0.4, 0.0, 0.2], [0.2, 0.1, 0.9, 0.1]]
)


def random_matrix(size, seed=0):
    return np.random.default_rng(seed).dirichlet(np.ones(size), size).T


def line_walk(up, down):
    """Steps i → i + 1 with the probabilities `up`, and i + 1 → i with `down`."""
    matrix = np.diag(up, -1) + np.diag(down, 1)
    return matrix + np.diag(1 - matrix.sum(axis=0))


def assert_steps_follow(paths, matrix):
    """The steps along paths (path, time) pass Anderson and Goodman's χ² test against `matrix`."""
    counts = np.zeros(matrix.shape)
    np.add.at(counts, (paths[:, 1:], paths[:, :-1]), 1)
    expected, possible = matrix * counts.sum(axis=0), matrix > 0
    assert not counts[~possible].any()
    assert expected[possible].min() > 100
    statistic = np.sum((counts - expected)[possible] ** 2 / expected[possible])
    assert statistic < stats.chi2(possible.sum() - len(matrix)).isf(FALSE_ALARM_RATE)


def assert_mean_is(replicates, expected):
    """Independent `replicates` pass a t test."""
    p_value = stats.ttest_1samp(replicates, expected).pvalue
    assert np.min(p_value) > FALSE_ALARM_RATE / np.size(p_value), np.mean(replicates, axis=0)


def assert_variance_is(replicates, expected):
    """Independent normal `replicates` pass a χ² test."""
    freedom = len(replicates) - 1
    low, high = stats.chi2(freedom).interval(1 - FALSE_ALARM_RATE)
    assert low < freedom * np.var(replicates, ddof=1) / expected < high
