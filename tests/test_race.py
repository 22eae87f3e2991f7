"""The benchmark's judge, on which every published speed depends."""

import importlib

import numpy as np
import pytest
from scipy import stats
from support import ROOT


@pytest.fixture
def verdict(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    judge, truth = (importlib.import_module(f"benchmarks.race.{x}") for x in ("judge", "truth"))
    return lambda beta: judge.judge({"beta": beta}, {"beta": truth.joint_exponential()["beta"]})


def test_only_a_right_answer_counts(verdict):
    def draws(n):
        return stats.gamma(n / 2, scale=1 / n).rvs((4, 5000), np.random.default_rng(0))

    assert verdict(draws(5))["fault"] is None  # The judge's false alarms are 1 in 1,000.
    assert "quantile" in verdict(draws(6))["fault"]
    assert "R-hat" in verdict(np.sort(draws(5)))["fault"]
