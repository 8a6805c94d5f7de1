"""Chains, autoregressions and linear systems. Gaussian likelihoods are computed from the dense covariance."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, stats

from seqppl import zoo

from .case import SUBJECTS, Case, Layout, Values, draw_path, one_of, sticky_chain, units
from .regimes import forward_backward


class Design(NamedTuple):
    kind: str
    option: Any
    gaps: bool


def draw_design(rng: np.random.Generator) -> Design:
    kind = one_of(rng, *_KINDS, "ar", "switching")
    return Design(kind, one_of(rng, *_KINDS[kind][1]), rng.random() < 0.5)


def draw_case(design: Design, rng: np.random.Generator) -> Case:
    case = _KINDS[design.kind][0](design, rng)
    case.traits += ["gaps"] * design.gaps
    return case


def _dense(errors: np.ndarray, cov: np.ndarray) -> float:
    seen = ~np.isnan(errors)
    root = np.linalg.cholesky(cov[seen][:, seen])
    return (
        stats.norm.logpdf(linalg.solve_triangular(root, errors[seen], lower=True)).sum() - np.log(np.diag(root)).sum()
    )


def _markov(design: Design, rng: np.random.Generator) -> Case:
    layout, transition = Layout(200), rng.dirichlet(np.full(design.option, 3.0), design.option)
    y = 1.0 * draw_path(rng, np.tile(transition, (layout.length, 1, 1)), layout.lengths)
    y = layout.gaps(y, rng) if design.gaps else y

    def log_likelihoods(values: Values) -> list[float]:
        times = np.flatnonzero(~np.isnan(y))
        moves = zip(y[times[:-1]].astype(int), y[times[1:]].astype(int), np.diff(times), strict=True)
        steps = [np.linalg.matrix_power(values["transition"], gap)[left, entered] for left, entered, gap in moves]
        return [np.log([values["initial"][int(y[0])], *steps]).sum()]

    return Case(
        zoo.Markov(),
        truth={"transition": transition},
        log_likelihoods=log_likelihoods,
        traits=[],
        **layout.tables(y, None),
    )


def _autocovariances(values: Values, length: int) -> np.ndarray:
    companion = np.vstack([values["coefficients"], [1, 0]])
    state = linalg.solve_discrete_lyapunov(companion, np.diag([values["noise_sd"] ** 2, 0]))
    return linalg.toeplitz([(np.linalg.matrix_power(companion, lag) @ state)[0, 0] for lag in range(length)])


def _ar(design: Design, rng: np.random.Generator) -> Case:
    grouped, (scale, origin) = design.option == "~ (1 | id)", units(rng)
    layout, first, second = (
        Layout(25, SUBJECTS) if grouped else Layout(150),
        rng.uniform(-0.5, 0.9),
        rng.uniform(-0.5, 0.3),
    )
    truth = {
        "coefficients": np.array([first * (1 - second), second]),
        "mean": np.array(origin),
        "noise_sd": np.array(scale),
    }
    x, intercepts = layout.covariate(rng), np.zeros(len(layout.lengths))
    if grouped:
        truth["mean_id_sd"] = np.array(scale * one_of(rng, 0.5, 2, 8))
        intercepts = rng.normal(0, truth["mean_id_sd"], len(intercepts))
    elif design.option:
        truth["mean_effect"] = scale * rng.normal(0, 2, 1)

    def mean(values: Values, by_subject: np.ndarray, rows: slice) -> np.ndarray:
        return values["mean"] + x[rows] * values.get("mean_effect", 0) + by_subject[layout.subject[rows]]

    noise = [np.linalg.cholesky(_autocovariances(truth, length)) @ rng.normal(size=length) for length in layout.lengths]
    y = mean(truth, intercepts, slice(None)) + np.concatenate(noise)
    y = layout.gaps(y, rng) if design.gaps else y

    def log_likelihoods(values: Values) -> list[float]:
        cov, by_subject = _autocovariances(values, layout.length), values.get("mean_by_id", np.zeros(1))
        return [sum(_dense(y[rows] - mean(values, by_subject, rows), cov) for rows in layout.sequences)]

    tables = layout.tables(y, x if design.option == "~ x" else None)
    return Case(zoo.AR(2, regressors=design.option), truth=truth, log_likelihoods=log_likelihoods, traits=[], **tables)


def _propagation(matrix: np.ndarray, length: int) -> np.ndarray:
    """The map from all the shocks of x[t] = matrix x[t-1] + shock[t] to all its states."""
    return np.linalg.inv(np.eye(length * len(matrix)) - np.kron(np.eye(length, k=-1), matrix))


def _var(design: Design, rng: np.random.Generator) -> Case:
    layout, size = Layout(120), design.option
    scale, origin = np.transpose([units(rng) for _ in range(size)])
    matrix = one_of(rng, 0.4, 0.9) * np.eye(size) + rng.uniform(-0.09, 0.09, (size, size)) / size
    correlation = np.eye(size) + rng.uniform(-0.3, 0.7) * (1 - np.eye(size))
    shocks = rng.multivariate_normal(np.zeros(size), correlation, layout.length)
    y = origin + scale * (_propagation(matrix, layout.length) @ shocks.ravel()).reshape(-1, size)
    y = layout.gaps(y, rng) if design.gaps else y
    matrix = matrix * scale[:, None] / scale
    truth = {
        "coefficients": matrix[None],
        "intercept": origin - matrix @ origin,
        "noise_sd": scale,
        "correlation": correlation,
    }

    def log_likelihoods(values: Values) -> list[float]:
        matrix, sd, steps = values["coefficients"][0], values["noise_sd"], layout.length - 1
        spread = _propagation(matrix / sd[:, None] * sd, steps)
        drift = np.tile((values["intercept"] + matrix @ y[0] - y[0]) / sd, steps)
        cov = spread @ np.kron(np.eye(steps), values["correlation"]) @ spread.T
        return [_dense(((y[1:] - y[0]) / sd).ravel() - spread @ drift, cov) - (~np.isnan(y[1:]) * np.log(sd)).sum()]

    return Case(zoo.VAR(1), truth=truth, log_likelihoods=log_likelihoods, traits=[], **layout.tables(y, None))


def _structural(design: Design, rng: np.random.Generator) -> Case:
    layout, (scale, origin) = Layout(120), units(rng)
    truth = {"level_sd": np.array(scale * rng.uniform(0.4, 1)), "observation_sd": np.array(scale * rng.uniform(0.7, 2))}
    x = layout.covariate(rng) if design.option else None
    truth |= {"regression_effect": scale * rng.normal(size=1)} if design.option else {}

    def regression(values: Values) -> Any:
        return 0 if x is None else x * values["regression_effect"]

    y = rng.normal(origin + rng.normal(0, truth["level_sd"], layout.length).cumsum(), truth["observation_sd"])
    y = layout.gaps(y + regression(truth), rng) if design.gaps else y + regression(truth)

    def log_likelihoods(values: Values) -> list[float]:
        rest, time = y - regression(values), np.arange(1, layout.length)
        cov = values["level_sd"] ** 2 * np.minimum.outer(time, time) + values["observation_sd"] ** 2 * (
            1 + np.eye(len(time))
        )
        return [_dense(rest[1:] - rest[0], cov)]

    model = zoo.Structural(regressors=design.option)
    return Case(model, truth=truth, log_likelihoods=log_likelihoods, traits=[], **layout.tables(y, x))


def _switching(design: Design, rng: np.random.Generator) -> Case:
    layout, (scale, origin), by = Layout(240), units(rng), design.option
    level = "mean" if by == "mean" else "intercept"
    truth = {"transition": sticky_chain(rng, 2), "coefficients": rng.uniform(-0.3, 0.6, 1), "noise_sd": np.array(scale)}
    differing = {"mean": [0, 5 * scale], "noise_sd": [scale, 4 * scale], "coefficients": [[-0.8], [0.8]]}
    truth[by] = np.array(differing[by], float)
    while np.bincount(path := draw_path(rng, np.tile(truth["transition"], (240, 1, 1)), [240]), None, 2).min() < 40:
        pass
    origin = 0 if by == "coefficients" else origin
    truth[level] = truth["mean"] + origin if by == "mean" else np.array(origin * (1 - truth["coefficients"].ravel()[0]))

    def moments(values: Values, last: Any, before: int, now: int) -> tuple[Any, Any]:
        slope, sd = np.broadcast_to(values["coefficients"], (2, 1))[now, 0], np.broadcast_to(values["noise_sd"], 2)[now]
        if by == "mean":
            return values["mean"][now] + slope * (last - values["mean"][before]), sd
        return values["intercept"] + slope * last, sd

    y = np.full(layout.length, truth["mean"][path[0]] if by == "mean" else origin, float)
    for t in range(1, len(y)):
        y[t] = rng.normal(*moments(truth, y[t - 1], path[t - 1], path[t]))

    def passes(values: Values) -> tuple[float, np.ndarray]:
        """Over the chain of pairs of successive regimes."""
        pairs = list(itertools.product(range(2), repeat=2))
        chain = np.array([[(a[1] == b[0]) * values["transition"][b] for b in pairs] for a in pairs])
        table = np.transpose([stats.norm.logpdf(y[1:], *moments(values, y[:-1], *pair)) for pair in pairs])
        return forward_backward(np.tile(chain, (len(table), 1, 1)), table)

    accuracy = passes(truth)[1].reshape(-1, 2, 2).sum(1)[np.arange(len(y) - 1), path[1:]].mean()
    return Case(
        zoo.SwitchingAR(2, 1, (by,)),
        truth=truth,
        # With gaps the exact sum runs over every path, which the tests do on short series.
        log_likelihoods=None if design.gaps else lambda values: [passes(values)[0]],
        traits=[f"by {by}"],
        path=path,
        best_accuracy=accuracy - 0.05 * design.gaps,
        separating=by,
        **layout.tables(layout.gaps(y, rng) if design.gaps else y, None),
    )


def _lds(design: Design, rng: np.random.Generator) -> Case:
    """One factor. The fit chooses its own basis, so only what no basis changes is held to the truth."""
    layout, size, persistence = Layout(120), design.option, rng.uniform(0.5, 0.9)
    scale, origin = np.transpose([units(rng) for _ in range(size)])
    factor = _propagation(np.array([[persistence]]), layout.length) @ rng.normal(size=layout.length)
    noise_sd = rng.uniform(0.6, 1, size)
    y = origin + scale * rng.normal(np.outer(factor, rng.uniform(0.7, 1.5, size) * rng.choice([-1, 1], size)), noise_sd)
    y = layout.gaps(y, rng) if design.gaps else y
    truth = {"transition": np.array([[persistence]]), "observation_cov": np.diag((scale * noise_sd) ** 2)}
    return Case(zoo.LDS(1), truth=truth, log_likelihoods=None, traits=[], **layout.tables(y, None))


_KINDS = {
    "markov": (_markov, (2, 4)),
    "ar": (_ar, (None, "~ x", "~ (1 | id)", "~ (1 | id)")),
    "var": (_var, (2, 3)),
    "structural": (_structural, (None, "~ x")),
    "switching": (_switching, ("mean", "noise_sd", "coefficients")),
    "lds": (_lds, (2, 3)),
}
