"""Regimes with more to them than an HMM's: stays of their own law, or a vector autoregression in each."""

from typing import NamedTuple

import numpy as np
from scipy import special, stats

from seqppl import zoo

from .case import Case, Layout, Values, draw_path, long_run, one_of, sticky_chain, units
from .regimes import forward_backward

LENGTH = 250


class Design(NamedTuple):
    duration: str | None  # None for the switching VAR
    states: int
    gaps: bool


def draw_design(rng: np.random.Generator) -> Design:
    duration = one_of(rng, "poisson", "negative_binomial", None)
    return Design(duration, one_of(rng, 2, 2, 3), duration is not None and rng.random() < 0.4)


def _counts(values: Values) -> stats.rv_discrete:
    mean = values["stay_mean"]
    # SciPy's negative binomial loses its digits where the law is a Poisson for every purpose.
    size = np.minimum(values.get("stay_size", np.inf), 1e8)
    return stats.nbinom(size, size / (size + mean)) if "stay_size" in values else stats.poisson(mean)


def by_segments(values: Values, log_emission: np.ndarray) -> float:
    """The log-likelihood in equilibrium, as a sum over where each stay begins."""
    length, mean = len(log_emission), 1 + values["stay_mean"]
    counts, sums = np.arange(length)[:, None], np.vstack([0 * mean, log_emission.cumsum(0)])
    with np.errstate(divide="ignore"):
        ends, lasts = _counts(values).logpmf(counts), _counts(values).logsf(counts - 1)
        shares = long_run(values["transition"]) * mean
        first, moves = np.log(shares / shares.sum() / mean), np.log(values["transition"])
        whole = np.log((mean - np.exp(lasts[:-1]).sum(0)).clip(0))
    begins = np.full((length + 1, len(mean)), -np.inf)
    for t in range(1, length + 1):
        later = begins[:t] + sums[t] - sums[:t] + (lasts if t == length else ends)[:t][::-1]
        ended = special.logsumexp([*later, first + sums[t] + (whole if t == length else lasts[t - 1])], 0)
        begins[t] = special.logsumexp(ended[:, None] + moves, 0)
    return special.logsumexp(ended)


def _semi_markov(design: Design, rng: np.random.Generator) -> Case:
    (scale, origin), states, layout = units(rng), design.states, Layout(LENGTH)
    moves = sticky_chain(rng, states) * (1 - np.eye(states))
    truth = {
        "mean": origin + scale * np.cumsum(rng.uniform(5, 8, states)),
        "sd": scale * rng.uniform(0.7, 1.3, states),
        "stay_mean": rng.uniform(4, 12, states),
        "transition": moves / moves.sum(1, keepdims=True),
    }
    truth |= {"stay_size": rng.lognormal(0.7, 0.7, states)} if design.duration == "negative_binomial" else {}
    visits = draw_path(rng, np.broadcast_to(truth["transition"], (2 * LENGTH, states, states)), [2 * LENGTH])
    stays = 1 + _counts(truth).rvs((len(visits), states), random_state=rng)[np.arange(len(visits)), visits]
    path = visits.repeat(stays)[-LENGTH:]
    y = rng.normal(truth["mean"][path], truth["sd"][path])
    y = layout.gaps(y, rng) if design.gaps else y

    def log_emission(values: Values) -> np.ndarray:
        return np.nan_to_num(stats.norm.logpdf(y[:, None], values["mean"], values["sd"]), neginf=-np.inf)

    return Case(
        zoo.SemiMarkov(states, duration=design.duration),
        truth=truth,
        log_likelihoods=lambda values: [by_segments(values, log_emission(values))],
        traits=["gaps"] * design.gaps,
        path=path,
        # That of each value alone, which the stays can only improve on.
        best_accuracy=special.softmax(log_emission(truth), 1)[np.arange(LENGTH), path].mean(),
        separating="mean",
        **layout.tables(y, None),
    )


def _switching_var(design: Design, rng: np.random.Generator) -> Case:
    (scale, origin), states, layout = units(rng), design.states, Layout(LENGTH * design.states // 2)
    coefficients, between = rng.uniform(-0.4, 0.4, (states, 1, 2, 2)), rng.uniform(-0.6, 0.6, (states, 1, 1))
    truth = {
        "coefficients": coefficients,
        "intercept": scale * rng.normal(size=(states, 2)) + origin * (1 - coefficients.sum((1, 3))),
        "noise_sd": scale * 3.0 ** np.arange(states)[:, None] * rng.uniform(0.8, 1.2, (states, 2)),
        "correlation": np.eye(2) + between * (1 - np.eye(2)),
        "transition": sticky_chain(rng, states),
    }

    def by_row(values: Values) -> np.ndarray:
        return np.broadcast_to(values["transition"], (layout.length, states, states))

    def roots(values: Values) -> np.ndarray:
        return values["noise_sd"][..., None] * np.linalg.cholesky(values["correlation"])

    while np.bincount(path := draw_path(rng, by_row(truth), layout.lengths), minlength=states).min() < 50:
        pass
    y = np.full((layout.length, 2), float(origin))
    for t, k in enumerate(path):
        y[t] = truth["intercept"][k] + coefficients[k, 0] @ y[t - 1] + roots(truth)[k] @ rng.normal(size=2)

    def passes(values: Values) -> tuple[float, np.ndarray]:
        table = np.zeros((len(y), states))
        for k, root in enumerate(roots(values)):
            errors = y[1:] - values["intercept"][k] - y[:-1] @ values["coefficients"][k, 0].T
            table[1:, k] = stats.multivariate_normal(cov=stats.Covariance.from_cholesky(root)).logpdf(errors)
        return forward_backward(by_row(values), table)

    return Case(
        zoo.SwitchingVAR(states, 1),
        truth=truth,
        log_likelihoods=lambda values: [passes(values)[0]],
        traits=[],
        path=path,
        best_accuracy=passes(truth)[1][np.arange(len(path)), path].mean(),
        separating="noise_sd",
        **layout.tables(y, None),
    )


def draw_case(design: Design, rng: np.random.Generator) -> Case:
    return _semi_markov(design, rng) if design.duration else _switching_var(design, rng)
