"""The true quantiles of the race's posteriors, found without sampling, in NumPy and SciPy."""

import numpy as np
from scipy import stats
from scipy.interpolate import CubicSpline
from scipy.special import gammainc, gammaln, logsumexp

LEVELS = np.array([0.05, 0.5, 0.95])


def joint_exponential():
    beta, u = stats.gamma(2.5, scale=0.2), stats.lomax(2.5, scale=5.0)
    return {"beta": beta.ppf(LEVELS), "u": u.ppf(LEVELS)}


def joint_gaussian():
    v = np.repeat(stats.t(3).ppf(LEVELS)[:, None], 3, axis=1)
    return {"beta": stats.gamma(1.5, scale=1 / 1.5).ppf(LEVELS), "v": v}


def _grid_quantiles(axes, log_density):
    """Along each axis of an even grid, which must hold the whole posterior."""
    for index, axis in enumerate(axes):
        marginal = logsumexp(np.moveaxis(log_density, index, 0).reshape(len(axis), -1), axis=1)
        if max(marginal[0], marginal[-1]) > marginal.max() - 8:
            raise ValueError(f"The grid cuts off the posterior along axis {index}.")
        fine = np.linspace(axis[0], axis[-1], 20_001)
        density = np.exp(CubicSpline(axis, marginal - marginal.max())(fine))
        yield np.interp(LEVELS, (np.cumsum(density) - density / 2) / density.sum(), fine)


def waiting_times(y, with_betas=False):
    """Each row of `y` shares a β, which is summed out in closed form."""
    axes = np.linspace(1.1, 2.2, 45), np.linspace(-0.95, -0.45, 45)
    log_n, log_beta0 = np.meshgrid(*axes, indexing="ij")
    shape, rate = np.exp(log_n)[..., None] / 2, np.exp(log_n - log_beta0)[..., None] / 2
    later_shape, later_rate = shape + y.shape[1], rate + y.sum(axis=1)
    rows = gammaln(later_shape) - gammaln(shape) + shape * np.log(rate)
    rows = rows - later_shape * np.log(later_rate)
    log_density = rows.sum(axis=-1) - (log_n - 1.5) ** 2 / 2 - log_beta0**2 / 8
    n, beta0 = np.exp(list(_grid_quantiles(axes, log_density)))
    if not with_betas:
        return {"n": n, "beta0": beta0}
    weights = np.exp(log_density - logsumexp(log_density))
    near = weights > 1e-7
    betas = np.exp(np.linspace(-5, 2, 400))
    cdfs = [
        weights[near] @ gammainc(later_shape[near], later_rate[near][:, [cell]] * betas)
        for cell in range(5)
    ]
    first = np.transpose([np.interp(LEVELS, cdf, betas) for cdf in cdfs])
    return {"n": n, "beta0": beta0, "beta": first}


def volatility(x, typical):
    """A forward filter on a grid in the standard score of log β sums out the 3,000 latents."""
    axes = np.linspace(-1.5, 1.5, 25), np.linspace(-1.0, 0.6, 17), np.linspace(2.6, 6.6, 15)
    mu, log_s, log_time = np.meshgrid(*axes, indexing="ij")
    scores = np.linspace(-4.8, 4.8, 97)
    log_beta = (mu[..., :1] + np.exp(log_s[..., :1]) * scores).reshape(-1, len(scores))
    beta, memory = np.exp(log_beta), np.exp(-np.exp(-axes[2]))[:, None, None]
    moves = stats.norm(memory * scores[:, None], np.sqrt(1 - memory**2)).pdf(scores)
    moves /= moves.sum(axis=-1, keepdims=True)
    belief, log_likelihood = stats.norm.pdf(scores) * np.ones((len(memory), 1, 1)), 0.0
    for value in x:
        belief = belief * np.exp((log_beta - value**2 * beta) / 2)
        total = belief.sum(axis=-1, keepdims=True)
        belief, log_likelihood = belief @ moves / total, log_likelihood + np.log(total[..., 0])
    log_prior = log_s - np.exp(2 * log_s) / 8 - (mu - typical) ** 2 / 50
    log_density = log_likelihood.T.reshape(mu.shape) + log_prior - (log_time - 3) ** 2 / 4.5
    mu, log_s, log_time = _grid_quantiles(axes, log_density)
    return {"mu": mu, "s": np.exp(log_s), "T": np.exp(log_time)}
