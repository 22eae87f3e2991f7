"""The captions of tables, by their names."""

CAPTIONS = {
    "estimates": "Posterior medians, with central 95% intervals.",
    "ranking": "Scores and errors are in nats. A plausible family cannot be ruled out.",
    "tail_check": "Numbers of values beyond each threshold, with their 99% band. A miss lies "
    "outside it, and is off by more than a factor of 2.",
    "return_levels": "The level that one in m of the values kept passes, on average.",
    "autocorrelation": "Of |u|: as observed, and the model's median and 95% band.",
    "dynamics": "Evidence and errors are in nats. The estimates allow for all that are plausible.",
    "time_scales": "The share of β's variance at each time scale T, with its 95% interval.",
    "peaks": "The mean β and the share of each separate peak, with 95% intervals.",
    "density": "f(β), with its 95% band.",
    "summary": "Quantiles, moments, their Monte Carlo errors (mcse), effective draws and R-hat.",
    "comparison": "Quantiles and tail probabilities, with Monte Carlo errors (mcse).",
    "groups": "Estimates are medians, with central 95% intervals.",
}
_OF_COMMANDS = ("exceedance", "backtest", "one_step", "later_score")
TABLE_NAMES = (*CAPTIONS, "beta", "speed", "kurtosis", "betas", *_OF_COMMANDS)
