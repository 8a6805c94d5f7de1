"""A structural model of counts beside NUTS over its path, and the dynamic factor model beside statsmodels."""

import copy
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.infer import MCMC, NUTS
from statsmodels.tsa.statespace.dynamic_factor import DynamicFactor
from timing import Result, gradient_of, in_turns, require_agreement

import seqppl
from seqppl import zoo
from seqppl.density.padding import padded
from seqppl.density.program import Program, is_observed, log_density
from seqppl.results.convergence import convergence

SEEDS = (1, 2, 3)


def monthly_deaths() -> pd.DataFrame:
    """Like the British van drivers of Durbin and Koopman (2000): about nine a month, and a late change of law."""
    rng, month = np.random.default_rng(0), np.arange(192)
    law = 1.0 * (month >= 169)
    signal = 2.3 + rng.normal(0, 0.025, 192).cumsum() + rng.normal(0, 0.15, 12)[month % 12] - 0.28 * law
    return pd.DataFrame({"deaths": rng.poisson(np.exp(signal)), "law": law})


def over_the_path(deaths: np.ndarray, law: np.ndarray, scales: dict[str, Any], *, tuned: bool) -> None:
    """The same model in plain NumPyro, with the walk written by its standardised steps, as is usual.

    If `tuned`, the level is the walk's mean and not its start, which takes away its correlation with the steps.
    """
    level_sd = numpyro.sample("level_sd", dist.HalfNormal(1.5 * scales["step"]))
    effect = numpyro.sample("effect", dist.Normal(0, 2 * scales["sd"]))
    level = numpyro.sample("level", dist.Normal(scales["mean"], 10 * scales["sd"]))
    months = numpyro.sample("months", dist.Normal(0, 10 * scales["sd"]).expand([11]))
    walk = level_sd * numpyro.sample("steps", dist.Normal().expand([len(deaths)])).cumsum()
    season = jnp.tile(jnp.append(months, -months.sum()), len(deaths) // 12)
    signal = level + (walk - walk.mean() if tuned else walk) + season + effect * law
    numpyro.sample("deaths", dist.Poisson(jnp.exp(signal)), obs=deaths)


def _by_numpyro(*arguments: Any, tuned: bool) -> Callable[[int], np.ndarray]:
    """Four chains with NumPyro's defaults, compiled once and run from threads."""

    @jax.jit
    def compiled(key: Any) -> Any:
        sampler = MCMC(NUTS(over_the_path), num_warmup=1000, num_samples=1000, progress_bar=False)
        sampler.run(key, *arguments, tuned=tuned)
        return jnp.stack([sampler.get_samples()[name] for name in ("level_sd", "effect")], -1)

    def run(seed: int) -> np.ndarray:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return np.array(
                list(pool.map(lambda key: np.asarray(chain(key)), jax.random.split(jax.random.key(seed), 4)))
            )

    chain = compiled.lower(jax.random.key(0)).compile()
    return run


def effective_draws(
    table: pd.DataFrame | None = None, clock: Callable[[], float] = time.perf_counter
) -> Iterator[Result]:
    """The least effective sample size of the level's sd and the law's effect. No side pays for compilation."""
    table = monthly_deaths() if table is None else table
    model, options = zoo.Structural(seasonal=12, regressors="~ law", emission="poisson"), {"fixed": {"seasonal_sd": 0}}
    arguments = table["deaths"].to_numpy(), table["law"].to_numpy(), model.prepared(model.read(table, "deaths")).scales

    def own(seed: int) -> np.ndarray:
        posterior = seqppl.fit(model, table, column="deaths", seed=seed, progress=False, **options).posterior
        return np.stack([posterior["level_sd"], posterior["regression_effect"][..., 0]], -1)

    def timed(side: Callable[[int], np.ndarray], seed: int) -> tuple[np.ndarray, np.ndarray, float]:
        began = clock()
        draws = side(seed)
        seconds = clock() - began
        return draws, convergence(draws)["ess_bulk"].to_numpy(), seconds

    own(0)
    for name, tuned in (("NumPyro over the path", False), ("The same, reparametrised", True)):
        peer = _by_numpyro(*arguments, tuned=tuned)
        turns = [(timed(own, seed), timed(peer, seed)) for seed in SEEDS]
        for turn in turns:
            error = np.sqrt(sum(draws.var((0, 1)) / ess for draws, ess, _ in turn))
            np.testing.assert_array_less(np.abs(turn[0][0].mean((0, 1)) - turn[1][0].mean((0, 1))), 5 * error)
        seconds = (np.median([1000 * took / ess.min() for _, ess, took in side]) for side in zip(*turns, strict=True))
        yield Result("1,000 effective draws, Poisson level and 12 seasons, T=192", name, 5, *seconds)


def _factor_model(columns: int, factors: int, length: int, ragged: bool) -> tuple[Callable[[], Any], np.ndarray, Any]:
    """Our value and gradient, the data, and the point in statsmodels' parameters."""
    rng = np.random.default_rng(0)
    loadings, variances = rng.normal(size=(columns, factors)), rng.uniform(0.5, 1, columns)
    y = rng.normal(size=(length, factors)) @ loadings.T + rng.normal(size=(length, columns))
    if ragged:
        y[np.arange(length)[:, None] < rng.integers(length // 4, size=columns)] = np.nan
    point = np.concatenate([loadings.ravel(), variances, (0.5 * np.eye(factors) + 0.05).ravel()])

    def named(p: Any) -> dict[str, Any]:
        loadings, variances, coefficients = jnp.split(p, [columns * factors, columns * (factors + 1)])
        matrices = {"loadings": loadings.reshape(columns, -1), "coefficients": coefficients.reshape(1, factors, -1)}
        return matrices | {"noise_sd": variances**0.5, "mean": jnp.zeros(columns)}

    data = zoo.DynamicFactor(factors).read(y)
    model = zoo.DynamicFactor(factors).prepared(data, named(point))
    program = Program.of(model, padded(model, data))

    def ours(p: Any, y: Any) -> Any:
        held = copy.copy(model)
        held.fixed = named(p)
        return log_density(replace(program, model=held, y=y).replay({}), is_observed)

    return gradient_of(ours, point, program.y), y, point


def factor_gradients() -> Iterator[Result]:
    for columns, factors, length, ragged in [(3, 1, 75, False), (20, 2, 200, True)]:
        own, y, point = _factor_model(columns, factors, length, ragged)
        peer = DynamicFactor(y, k_factors=factors, factor_order=1)

        def theirs(peer: Any = peer, point: np.ndarray = point) -> Any:
            return peer.loglike(point), peer.score(point)

        require_agreement(own(), theirs(), 1e-5)
        work = f"Dynamic factor, K={factors}, {columns} {'ragged ' * ragged}columns, T={length}"
        yield Result(work, "statsmodels", 10, *in_turns(own, theirs))

    # The time may grow 12 times, which is a speed of 1/12.
    for columns in (30, 100):
        wide, narrow = (_factor_model(size, 2, 200, True)[0] for size in (10 * columns, columns))
        work = f"Dynamic factor, K=2, {10 * columns:,} ragged columns, T=200"
        yield Result(work, f"itself on {columns} columns", round(1 / 12, 4), *in_turns(wide, narrow))
