"""Three posteriors of posteriordb, with default settings."""

import runpy

import numpy as np
import pytest
from support import ROOT

import superstat as ss

MODELS = ROOT.parent / "shared/reference/posteriors/models.py"


@pytest.mark.skipif(not MODELS.exists(), reason="the reference posteriors are not in ../shared")
@pytest.mark.parametrize("name", ["eight_schools_noncentered", "arK", "kidscore_momiq"])
@pytest.mark.slow
def test_means_and_sds_are_within_4_monte_carlo_errors(name):
    # 40 comparisons in all, each with odds of 6e-5: false alarms are about 0.3%.
    model, data, reference = runpy.run_path(str(MODELS))["POSTERIORS"][name]
    draws = ss.sample(model, data)
    for site, expected in reference.items():
        summary = draws.summary(site)
        for statistic in ("mean", "sd"):
            error = np.hypot(summary[f"mcse_{statistic}"], expected[f"mcse_{statistic}"])
            assert (abs(summary[statistic] - expected[statistic]) / error).max() < 4, site
