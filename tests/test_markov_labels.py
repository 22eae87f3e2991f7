"""Labelled tables are paired by label."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import superstat as ss

Chain = ss.markov.Chain
WEATHER = pd.DataFrame([[0.1, 0.9], [0.5, 0.5]], ["dry", "wet"], ["wet", "dry"])
STATIONARY = [5 / 6, 1 / 6]


@pytest.mark.parametrize(
    "build",
    [
        lambda: Chain.from_rows(WEATHER),
        lambda: Chain.from_rows(xr.DataArray(WEATHER)),
        lambda: Chain.from_rows(WEATHER.set_axis([0, 1]).set_axis(["1", "0"], axis=1)),
        lambda: Chain(WEATHER.T.loc[["dry", "wet"], ["wet", "dry"]]),
        lambda: Chain.from_rows(WEATHER[["dry", "wet"]].add_prefix("to ")),
        lambda: Chain.from_rows(WEATHER[["dry", "wet"]].reset_index(drop=True)),
    ],
)
def test_the_states_are_in_the_order_of_the_rows(build):
    np.testing.assert_allclose(build().stationary(), STATIONARY)


def test_vectors_follow_the_labels_of_the_chain():
    chain, weights = Chain.from_rows(WEATHER), pd.Series({"wet": 1 / 6, "dry": 5 / 6})
    np.testing.assert_allclose(chain.evolve(weights, 1), STATIONARY)
    assert chain.satisfies_detailed_balance(weights)
    np.testing.assert_allclose(
        ss.markov.metropolis_hastings(weights, chain).stationary(), STATIONARY
    )
    emissions = pd.DataFrame(np.log([[0.2, 0.8]]), columns=["dry", "wet"])
    hidden = ss.markov.hidden_states(emissions, weights, 2.0)
    assert hidden[0] == pytest.approx(np.log(0.2 * 5 / 6 + 0.8 / 6))


def test_counted_values_are_put_in_the_order_of_their_states():
    shares = pd.Series([1, 1, 1, 0]).value_counts(normalize=True)
    np.testing.assert_allclose(ss.markov.cumulative_maximum(shares).law(1), [0.25, 0.75])


def test_labels_that_match_only_in_part_are_refused():
    with pytest.raises(ss.InputError, match="must name each of the states"):
        Chain.from_rows(WEATHER.set_axis(["wet", "snow"], axis=1))
