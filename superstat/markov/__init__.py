"""Finite Markov chains, and Metropolis–Hastings on integer states: arrays in, arrays out.

Columns sum to 1: `P[i, j]` is the probability of a step from j to i. States count from 0.
"""

from superstat.markov.chain import Chain
from superstat.markov.constructions import (
    CumulativeMaximum,
    MetropolisChain,
    cumulative_maximum,
    metropolis_hastings,
)
from superstat.markov.hidden import HiddenStates, hidden_states
from superstat.markov.moves import Move, change_one, step_one
from superstat.markov.states import sample_states
from superstat.markov.walk import Average, Walk

__all__ = [
    "Average",
    "Chain",
    "CumulativeMaximum",
    "HiddenStates",
    "MetropolisChain",
    "Move",
    "Walk",
    "change_one",
    "cumulative_maximum",
    "hidden_states",
    "metropolis_hastings",
    "sample_states",
    "step_one",
]
