"""The mode search and the sampler that all fits share."""

from itertools import islice

import numpy as np
import pytest
from scipy import stats
from support import FALSE_ALARM_RATE, assert_follows, made_up_draws

from superstat.posterior.independence import Effort, growing_runs
from superstat.posterior.mode import NewtonSettings, climb
from superstat.posterior.proposal import LearntProposal, SphericalStudent


@pytest.mark.parametrize("is_central", [False, True])
def test_the_search_finds_a_normal_laws_mode_covariance_and_total(is_central):
    covariance = np.array([[1e-6, 9e-5], [9e-5, 1e-2]])
    law = stats.multivariate_normal([2.0, -1.0], covariance)
    fit = climb(
        lambda x: 3 + law.logpdf(x), np.zeros((1, 2)), NewtonSettings(is_central=is_central)
    )
    np.testing.assert_allclose(fit.mode, law.mean, atol=1e-6)
    np.testing.assert_allclose(fit.factor @ fit.factor.T, covariance, rtol=1e-5)
    assert fit.log_evidence == pytest.approx(3, abs=1e-5)


def test_the_first_proposal_is_students_law():
    law, rng = SphericalStudent(7.0, 1.3), np.random.default_rng(0)
    points = law.draw(rng, 4000, 3)
    expected = stats.multivariate_t(np.zeros(3), 1.3**2, 7).logpdf(points)
    np.testing.assert_allclose(law.log_prob(points), expected)
    assert stats.kstest(points[:, 1], stats.t(7, scale=1.3).cdf).pvalue > FALSE_ALARM_RATE


@pytest.mark.parametrize("resamples", [False, True])
def test_a_rough_proposal_still_gives_the_target(resamples):
    law, rng = stats.skewnorm(2, loc=-0.8, scale=1.3), np.random.default_rng(0)
    first = LearntProposal(np.zeros(2), np.eye(2), SphericalStudent(12, 1))

    def density(points):
        return law.logpdf(points).sum(axis=-1)

    runs = [
        list(islice(growing_runs(density, first, rng, Effort(400, 0, resamples)), 3))[-1]
        for _ in range(32)
    ]
    assert_follows(np.vstack([run.points[..., 1] for run in runs]), law)
    np.testing.assert_allclose(runs[0].stats["log_density"], density(runs[0].points))


def test_points_pooled_from_all_proposals_give_the_width_and_total_of_a_funnel():
    def straightened(points):
        neck, wide, bent, rest = points.T
        return np.array([neck, wide * np.exp(-0.35 * neck), bent - 0.4 * (rest**2 - 1), rest])

    def density(points):
        return stats.norm.logpdf(straightened(points)).sum(axis=0) - 0.35 * points[:, 0]

    first, rng, errors = LearntProposal(np.zeros(4), np.eye(4)), np.random.default_rng(0), []
    for _ in range(24):
        *_, run = islice(growing_runs(density, first, rng, Effort(192, 0.45, resamples=True)), 2)
        variances = np.mean(straightened(run.points.reshape(-1, 4)) ** 2, axis=1)
        errors.append([run.sample.evidence()[0], *(variances - 1)])
    assert stats.ttest_1samp(errors, 0).pvalue.min() > FALSE_ALARM_RATE / 5


def test_the_sampler_learns_a_skewed_and_bent_law_and_its_total():
    skewed, rng = stats.loggamma(1.5), np.random.default_rng(0)

    def density(points):
        first, second, third = points.T
        bent = stats.norm.logpdf(second - first**2 / 4, scale=0.5)
        return 7.0 + skewed.logpdf(first) + bent + stats.norm.logpdf(third, 3, 0.01)

    def converged_run():
        runs = growing_runs(density, first, rng, Effort())
        return next(x for x in runs if made_up_draws(x.stats["moved"], x=x.points).converged)

    first = LearntProposal(*climb(density, np.zeros((1, 3)), NewtonSettings())[:2])
    runs = [converged_run() for _ in range(8)]
    points = np.concatenate([run.points[:, :216] for run in runs])
    assert_follows(points[..., 0], skewed)
    assert_follows(points[..., 1] - points[..., 0] ** 2 / 4, stats.norm(scale=0.5))
    evidences = [run.sample.evidence()[0] for run in runs]
    assert stats.ttest_1samp(evidences, 7.0).pvalue > FALSE_ALARM_RATE
