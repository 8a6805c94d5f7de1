"""Hidden Markov models, across their families and options."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from seqppl import zoo

from .case import SUBJECTS, Case, Layout, Values, draw_path, long_run, one_of, sticky_chain, units

TRIALS = 20


def _gamma(mean: Any, sd: Any) -> Any:
    return stats.gamma((mean / sd) ** 2, scale=sd**2 / mean)


def _negative_binomial(mean: Any, dispersion: Any) -> Any:
    # SciPy's loses its digits where the law is a Poisson for every purpose.
    excess = np.maximum(dispersion**2, 1e-9 / mean)
    return stats.nbinom(1 / excess, 1 / (1 + mean * excess))


class Family(NamedTuple):
    law: Any  # SciPy's, from the parameters by name
    location: str
    link: str = "log"
    spread: str | None = None


FAMILIES = {
    "gaussian": Family(lambda mean, sd: stats.norm(mean, sd), "mean", "identity", "sd"),
    "student_t": Family(lambda mean, scale, df: stats.t(df, mean, scale), "mean", "identity", "scale"),
    "log_normal": Family(
        lambda log_mean, log_sd: stats.lognorm(log_sd, 0, np.exp(log_mean)), "log_mean", "identity", "log_sd"
    ),
    "gamma": Family(_gamma, "mean", spread="sd"),
    "exponential": Family(lambda mean: stats.expon(0, mean), "mean"),
    "poisson": Family(lambda rate: stats.poisson(rate), "rate"),
    "negative_binomial": Family(_negative_binomial, "mean"),
    "binomial": Family(lambda probability: stats.binom(TRIALS, probability), "probability", "logit"),
    "von_mises": Family(lambda mean, concentration: stats.vonmises(concentration, mean), "mean", "identity"),
}
_LINKS = {"identity": (np.positive, np.positive), "log": (np.log, np.exp), "logit": (special.logit, special.expit)}


class Design(NamedTuple):
    """All that decides the compiled program."""

    family: str
    states: int
    columns: int
    formula: str | None
    gaps: bool
    rounded: bool
    layout: Layout

    @property
    def correlated(self) -> bool:
        return self.columns > 1 and self.family in ("gaussian", "student_t")


def draw_design(rng: np.random.Generator) -> Design:
    family = one_of(rng, *FAMILIES, "gaussian", "gaussian", "gaussian", "student_t")
    formula = one_of(rng, None, None, None, "slope", "transition", "groups")
    formula = None if (family, formula) == ("von_mises", "groups") else formula
    states = one_of(rng, 2, 2, 3, 4) if formula is None else 2
    columns = 1 if formula in ("slope", "groups") else one_of(rng, 1, 1, 2)
    rounded = family in ("gaussian", "student_t") and columns == 1 and formula is None and rng.random() < 0.5
    layout = Layout(30, SUBJECTS) if formula == "groups" else Layout(120 * states)
    return Design(family, states, columns, formula, rng.random() < 0.4, rounded, layout)


def _parameters(design: Design, by: str, rng: np.random.Generator) -> Values:
    """Each state's parameters, in units of about 1."""
    rank, ones = np.arange(design.states), np.ones(design.states)
    if design.family in ("gaussian", "student_t", "log_normal"):
        location, spread = {
            "location": (np.cumsum(rng.uniform(4, 7, design.states)), rng.uniform(0.7, 1.3, design.states)),
            "spread": (0 * ones, 4.0**rank),
            "mixed scales": (np.cumprod(rng.uniform(10, 200, design.states)), None),
        }.get(by, (0 * ones, ones))
        spread = location * rng.uniform(0.02, 0.2, design.states) if spread is None else spread
        if design.family == "log_normal":
            return {"log_mean": 0.3 * location, "log_sd": 0.3 * spread / spread.max() ** 0.5}
        return (
            {"mean": location, "sd": spread}
            if design.family == "gaussian"
            else {"mean": location, "scale": spread, "df": 5 * ones}
        )
    size = rng.uniform(1.5, 4) * (rng.uniform(30, 100) if by == "mixed scales" else 5.0) ** rank
    return {
        "gamma": {"mean": size, "sd": 0.35 * size},
        "exponential": {"mean": size**2},
        "poisson": {"rate": size},
        "negative_binomial": {"mean": size, "dispersion": 0.3 * ones},
        "binomial": {"probability": np.linspace(0.1, 0.9, design.states)},
        "von_mises": {
            "mean": (rng.uniform(0, 7) + 2 * np.pi * rank / design.states) % (2 * np.pi) - np.pi,
            "concentration": 8 * ones,
        },
    }[design.family]


def _by_row(design: Design, values: Values, x: np.ndarray, subject: np.ndarray) -> tuple[Values, np.ndarray]:
    """The emission's parameters and the transition matrix, at each row."""
    family = FAMILIES[design.family]
    names = family.law.__code__.co_varnames[: family.law.__code__.co_argcount]
    own = {name: np.broadcast_to(values[name], (len(x), *values[name].shape)) for name in names}
    link, inverse = _LINKS[family.link]
    if design.formula == "slope":
        own[family.location] = inverse(link(own[family.location]) + x[:, None] * values[f"{family.location}_effect"].T)
    if design.formula == "groups":
        own[family.location] = inverse(link(own[family.location]) + values[f"{family.location}_by_id"].T[subject])
    tilt = values["transition_effect"][..., 0] if design.formula == "transition" else 0
    weights = values["transition"] * np.exp(x[:, None, None] * tilt)
    return own, weights / weights.sum(-1, keepdims=True)


def _joint_law(design: Design, values: Values, state: int, seen: np.ndarray) -> Any:
    spread = values[FAMILIES[design.family].spread or ""][state]
    mean, shape = values["mean"][state][seen], (np.outer(spread, spread) * values["correlation"][state])[seen][:, seen]
    if design.family == "gaussian":
        return stats.multivariate_normal(mean, stats.Covariance.from_cholesky(np.linalg.cholesky(shape)))
    # SciPy's loses its digits where the t is a normal for every purpose.
    return stats.multivariate_t(mean, shape, values["df"][state] if values["df"][state] < 1e8 else np.inf)


def _log_emission(design: Design, values: Values, own: Values, y: np.ndarray, step: float | None) -> np.ndarray:
    if design.correlated:
        table = np.zeros((len(y), design.states))
        for seen in (seen for seen in np.unique(~np.isnan(y), axis=0) if seen.any()):
            rows = (~np.isnan(y) == seen).all(1)
            for state in range(design.states):
                table[rows, state] = _joint_law(design, values, state, seen).logpdf(y[rows][:, seen])
        return table
    law, y = FAMILIES[design.family].law(**own), y[:, None]
    with np.errstate(all="ignore"):
        if step:
            mass = np.maximum(
                law.cdf(y + step / 2) - law.cdf(y - step / 2), law.sf(y - step / 2) - law.sf(y + step / 2)
            )
            terms = np.where(mass > 1e-290, np.log(mass / step), law.logpdf(y))
        else:
            terms = law.logpmf(y) if hasattr(law.dist, "pmf") else law.logpdf(y)
    return np.where(np.isnan(y), 0, terms).reshape(len(y), design.states, -1).sum(-1)


def forward_backward(transitions: np.ndarray, log_emission: np.ndarray) -> tuple[float, np.ndarray]:
    """The log-likelihood and the smoothed probabilities, from the long run of the first matrix."""
    with np.errstate(divide="ignore"):
        moves, forward = np.log(transitions), [np.log(long_run(transitions[0]).clip(0)) + log_emission[0]]
    backward = [np.zeros(log_emission.shape[1])]
    for t in range(1, len(log_emission)):
        forward.append(np.logaddexp.reduce(forward[-1][:, None] + moves[t], 0) + log_emission[t])
        backward.append(np.logaddexp.reduce(moves[-t] + log_emission[-t] + backward[-1], 1))
    return special.logsumexp(forward[-1]), special.softmax(np.add(forward, backward[::-1]), 1)


def _truth(design: Design, by: str, rng: np.random.Generator) -> Values:
    family, states = FAMILIES[design.family], design.states
    truth = _parameters(design, by, rng)
    if design.columns > 1:
        shared = {"df"} if design.correlated else set()
        truth = {name: value if name in shared else np.repeat(value[:, None], 2, 1) for name, value in truth.items()}
    if design.correlated:
        between = np.array([-0.9, 0.9]) if by == "correlation" else rng.uniform(-0.6, 0.6, states)
        truth["correlation"] = np.eye(2) + between[:, None, None] * (1 - np.eye(2))
    size = truth[family.spread] if family.link == "identity" and family.spread else np.full(states, 0.25)
    if design.formula == "slope":
        truth[f"{family.location}_effect"] = (size * ([-3, 3] if by == "slope" else rng.normal(0, 0.7, 2)))[:, None]
    if design.formula == "groups":
        truth[f"{family.location}_id_sd"] = 0.7 * size
        truth[f"{family.location}_by_id"] = rng.normal(0, 0.7 * size[:, None], (states, len(design.layout.lengths)))
    if design.formula == "transition":
        truth["transition_effect"] = (rng.normal(0, 0.7, (states, states)) * (1 - np.eye(states)))[..., None]
    return truth | {"transition": sticky_chain(rng, states)}


def _in_units(design: Design, truth: Values, rng: np.random.Generator) -> Values:
    scale, origin = units(rng)
    if design.family in ("gamma", "exponential"):
        return truth | {name: scale * truth[name] for name in ("mean", "sd") if name in truth}
    if design.family not in ("gaussian", "student_t"):
        return truth
    scaled = {name: scale * value for name, value in truth.items() if name.startswith(("mean", "sd", "scale"))}
    return truth | scaled | {"mean": scaled["mean"] + origin}


def draw_case(design: Design, rng: np.random.Generator) -> Case:
    family, layout, located = FAMILIES[design.family], design.layout, design.family in ("gaussian", "student_t")
    ways = ["location"] + ["spread"] * (family.link == "identity" and bool(family.spread) and design.states < 4)
    ways += ["mixed scales"] * (located or design.family in ("gamma", "poisson")) * (design.states < 4)
    ways += ["slope"] * 2 * (located and design.formula == "slope")
    ways += ["correlation"] * 2 * (design.correlated and design.states == 2)
    by = one_of(rng, *ways)
    truth, x = _in_units(design, _truth(design, by, rng), rng), layout.covariate(rng)
    own, transitions = _by_row(design, truth, x, layout.subject)
    # A state with few rows would be a test of the prior.
    while (
        np.bincount((path := draw_path(rng, transitions, layout.lengths))[: layout.trained], None, design.states).min()
        < 30
    ):
        pass
    if design.correlated:
        y = np.array(
            [_joint_law(design, truth, state, np.ones(2, bool)).rvs(random_state=rng).ravel() for state in path]
        )
    else:
        y = 1.0 * family.law(**{name: value[np.arange(len(path)), path] for name, value in own.items()}).rvs(
            random_state=rng
        )

    step = (
        10.0 ** np.round(np.log10(truth[family.spread or ""].min())) * one_of(rng, 0.1, 1) if design.rounded else None
    )
    y = np.round(y / step) * step if step else y
    outlier = design.family == "student_t" and rng.random() < 0.4
    if outlier:
        y[rng.integers(layout.trained)] += np.ptp(y) * one_of(rng, -30, 300)
    y = layout.gaps(y, rng) if design.gaps else y

    def passes(values: Values, step: float | None) -> list[tuple[float, np.ndarray]]:
        rows = slice(layout.trained)
        own, transitions = _by_row(design, values, x[rows], layout.subject[rows])
        table = _log_emission(design, values, own, y[rows], step)
        return [forward_backward(transitions[one], table[one]) for one in layout.sequences]

    formulas = {
        "slope": {family.location: "~ x"},
        "groups": {family.location: "~ (1 | id)"},
        "transition": {"transition": "~ x"},
    }
    trials = {"trials": TRIALS} if design.family == "binomial" else {}
    separating = {"spread": family.spread, "slope": f"{family.location}_effect", "correlation": "correlation"}
    smoothed, path = np.vstack([probs for _, probs in passes(truth, step)]), path[: layout.trained]
    return Case(
        zoo.HMM(design.states, design.family, formulas=formulas.get(design.formula or "", {}), **trials),
        truth={name: value for name, value in truth.items() if not name.endswith("_by_id")},
        log_likelihoods=lambda values: [sum(total for total, _ in passes(values, one)) for one in {None, step}],
        traits=[f"by {by}", *["gaps"] * design.gaps, *["rounded"] * design.rounded, *["outlier"] * outlier],
        covered=("mean", "transition") if outlier else None,
        path=path,
        best_accuracy=smoothed[np.arange(len(path)), path].mean(),
        separating=separating.get(by, family.location),
        **layout.tables(y, x if design.formula in ("slope", "transition") else None),
    )
