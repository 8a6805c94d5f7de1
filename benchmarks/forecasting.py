"""The likelihoods of `zoo.ARIMA` and `zoo.Structural`, beside statsmodels' own models and their complex-step scores."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from statsmodels.tsa.statespace.sarimax import SARIMAX
from statsmodels.tsa.statespace.structural import UnobservedComponents
from timing import Result, gradient_of, in_turns, require_agreement

from seqppl import zoo
from seqppl.density.padding import padded
from seqppl.density.program import Program, is_observed, log_density

TARGET = 10


class Work(NamedTuple):
    name: str
    model: zoo.Model
    data: pd.DataFrame
    peer: Any
    point: list[float]  # in the peer's parameters
    ours: Any  # our parameters as a function of those
    given: int = 0  # first values that the peer scores and we do not
    tolerance: float = 1e-5


def series(length: int, missing: float = 0.0, scale: float = 1.0) -> pd.DataFrame:
    rng = np.random.default_rng(length)
    y = scale * (0.3 * rng.normal(size=length).cumsum() + rng.normal(size=length))
    y[length // 4 :][rng.random(length - length // 4) < missing] = np.nan
    return pd.DataFrame({"y": y})


def arima(order: tuple[int, ...], seasonal: tuple[int, ...], length: int, missing: float = 0.0) -> Work:
    model, data = zoo.ARIMA(order, seasonal), series(length, missing)
    # Differencing first is statsmodels' fastest form, and it is exact where there is no gap.
    form = {"use_exact_diffuse": True} if missing else {"simple_differencing": True}
    peer = SARIMAX(data["y"], order=order, seasonal_order=seasonal, **form)
    names = [name for name, count in model.orders.items() if count]
    ends = np.cumsum([model.orders[name] for name in names])

    def ours(p: Any) -> dict[str, Any]:
        mean = {} if model.differences else {"mean": 0.0}
        return dict(zip(names, jnp.split(p[:-1], ends[:-1]), strict=True)) | {"noise_sd": p[-1] ** 0.5} | mean

    point = [(0.3 if name.endswith("ar") else -0.5) / (1 + k) for name in names for k in range(model.orders[name])]
    name = f"ARIMA{order}{seasonal if seasonal[3] else ''}{f', {missing:.0%} missing' * bool(missing)}"
    return Work(name, model, data, peer, [*point, 1.2], ours, sum(model.differences) * bool(missing))


def structural(name: str, model: zoo.Structural, data: pd.DataFrame, variances: list[float], **parts: Any) -> Work:
    peer = UnobservedComponents(data["y"], use_exact_diffuse=True, **parts)

    def ours(p: Any) -> dict[str, Any]:
        names = [name for name in model.parameter_dims() if name.endswith("_sd") and name != "observation_sd"]
        sds = jnp.split(p[1:] ** 0.5, np.arange(1, len(names)))
        own = {name: sd if model.parameter_dims()[name] else sd[0] for name, sd in zip(names, sds, strict=True)}
        return own | {"observation_sd": p[0] ** 0.5}

    return Work(name, model, data, peer, variances, ours, peer.k_states)


def two_seasons(harmonics: dict[float, int], length: int) -> Work:
    name, model = f"Level and seasons {harmonics}", zoo.Structural(seasonal=harmonics)
    seasons = [{"period": period, "harmonics": count} for period, count in harmonics.items()]
    work = structural(name, model, series(length, scale=0.05), [], level="llevel", freq_seasonal=seasons)
    # statsmodels' exact diffuse start fails where the first values barely determine the states, so this is its default.
    peer = UnobservedComponents(work.data["y"], level="llevel", freq_seasonal=seasons, loglikelihood_burn=0)
    return work._replace(peer=peer, point=[0.0025, 2e-4, 1e-6, 1e-6], given=-1, tolerance=1e-3)


def level_and_cycle(length: int) -> Work:
    data = series(length)
    peer = UnobservedComponents(data["y"], level="llevel", cycle=True, stochastic_cycle=True, damped_cycle=True)
    # statsmodels would start the cycle diffuse too.
    peer.ssm.initialization = start = type(peer.ssm.initialization)(3)
    start.set(0, "diffuse")
    start.set((1, 3), "stationary")
    peer.loglikelihood_burn = 0

    def ours(p: Any) -> dict[str, Any]:
        sds = dict(zip(("observation_sd", "level_sd", "cycle_sd"), p[:3] ** 0.5, strict=True))
        return sds | {"cycle_period": 2 * np.pi / p[3], "cycle_damping": p[4]}

    return Work("Level and cycle", zoo.Structural(cycle=True), data, peer, [1.0, 0.1, 0.1, 0.6, 0.9], ours, 1)


def works() -> Iterator[Work]:
    yield arima((1, 0, 1), (0, 0, 0, 0), 48)
    yield arima((2, 1, 2), (0, 0, 0, 0), 1_000)
    yield arima((0, 1, 1), (0, 1, 1, 12), 144)
    yield arima((0, 1, 1), (0, 1, 1, 12), 144, missing=0.2)
    yield arima((1, 1, 1), (1, 1, 1, 52), 260)
    trend = {"level": "lltrend", "seasonal": 12}
    yield structural("Trend and 12 seasons", zoo.Structural("linear", 12), series(144), [1, 0.1, 0.001, 0.01], **trend)
    yield level_and_cycle(114)
    yield level_and_cycle(1_000)
    yield two_seasons({7: 3, 365.25: 2}, 1_096)
    yield two_seasons({24: 4, 168: 4}, 2_016)


def compare(work: Work) -> Result:
    point, peer = np.array(work.point, float), work.peer
    data = work.model.read(work.data)
    model = work.model.prepared(data, work.ours(point))

    # Padded, as a fit's program is.
    program = Program.of(model, padded(model, data))

    def ours(p: Any, y: Any) -> Any:
        held = copy.copy(model)
        held.fixed = {name: jnp.asarray(value) for name, value in work.ours(p).items()}
        return log_density(replace(program, model=held, y=y).replay({}), is_observed)

    def theirs() -> Any:
        return peer.loglike(point), peer.score(point)

    own = gradient_of(ours, point, program.y)
    (value, gradient), (their_value, their_gradient) = own(), theirs()
    require_agreement(gradient * point, their_gradient * point, work.tolerance)
    if work.given >= 0:  # Otherwise the two differ by a constant.
        require_agreement(value, their_value - peer.loglikeobs(point)[: work.given].sum(), work.tolerance)
    return Result(f"{work.name}, T={len(work.data):,}", "statsmodels", TARGET, *in_turns(own, theirs))


def gradients() -> Iterator[Result]:
    return map(compare, works())
