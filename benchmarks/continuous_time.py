"""The multi-state model of the heart-transplant panel `cav`, beside JAX's `expm` and CmdStan's `matrix_exp`.

The data is not part of the project: set SEQPPL_REFERENCE_DATA to the folder that holds cav.csv.
"""

import logging
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from timing import Result, gradient_of, in_turns, require_agreement

import seqppl
from seqppl.distributions import ContinuousTimeChain
from seqppl.results.convergence import convergence

MOVES = np.array([(1, 2), (1, 4), (2, 1), (2, 3), (2, 4), (3, 2), (3, 4)])
ESTIMATE = np.array([0.128, 0.0425, 0.225, 0.343, 0.0402, 0.131, 0.306])
ENTRIES = tuple(MOVES.T - 1)
# With the posterior's covariance as its metric, this step gave Stan more effective draws a second than 0.5 did.
STAN_STEP, STAN_DRAWS = 0.7, 500


def visits() -> pd.DataFrame:
    folder = os.environ.get("SEQPPL_REFERENCE_DATA", Path(__file__).parents[2] / "shared" / "data")
    return pd.read_csv(Path(folder, "cav.csv"))


def intervals(table: pd.DataFrame) -> pd.DataFrame:
    own = table.groupby("id")
    pairs = {"gap": own["years"].diff(), "left": own["state"].shift(), "entered": table["state"]}
    return pd.DataFrame(pairs).dropna().astype({"left": int})


def gradients() -> Iterator[Result]:
    table = visits()
    pairs = intervals(table)

    def ours(rates, times, states, starts):
        matrix = jnp.zeros((4, 4)).at[ENTRIES].set(rates)
        return ContinuousTimeChain(matrix, times, exact=[3], starts=starts).log_prob(states)

    def plain(rates, gaps, left, entered):
        matrix = jnp.zeros((4, 4)).at[ENTRIES].set(rates)
        generator = matrix - jnp.diag(matrix.sum(1))
        rows = jax.vmap(lambda gap, state: jax.scipy.linalg.expm(gap * generator)[state])(gaps, left)
        seen = jnp.take_along_axis(rows, entered[:, None], 1)[:, 0]
        return jnp.log(jnp.where(entered == 3, rows @ matrix[:, 3], seen)).sum()

    rows = table["years"].to_numpy(), table["state"].to_numpy() - 1, ~table["id"].duplicated().to_numpy()
    moves = pairs["gap"].to_numpy(), pairs["left"].to_numpy() - 1, pairs["entered"].to_numpy() - 1
    sides = gradient_of(ours, ESTIMATE, *rows), gradient_of(plain, ESTIMATE, *moves)
    require_agreement(*(side() for side in sides))
    yield Result(
        "Value and gradient, continuous-time chain, 622 patients", "JAX's expm under vmap", 10, *in_turns(*sides)
    )


def by_seqppl(table: pd.DataFrame, seed: int) -> tuple[np.ndarray, float]:
    """[chain, draw, move], and the seconds of the whole default fit."""
    model, began = seqppl.zoo.ContinuousTimeMarkov(moves=MOVES, exact=[4]), time.perf_counter()
    fit = seqppl.fit(model, table, column="state", id="id", time="years", seed=seed, progress=False)
    return fit.posterior["rates"].values[(..., *ENTRIES)], time.perf_counter() - began


def by_stan(table: pd.DataFrame, like: np.ndarray) -> tuple[np.ndarray, float]:
    """A short chain on each core. Stan is given the posterior's mean and covariance, and so needs no warm-up."""
    from cmdstanpy import CmdStanModel

    logging.getLogger("cmdstanpy").disabled = True
    pairs = intervals(table)
    # Visits are a whole number of days apart, so many gaps are equal but for rounding.
    which, gaps = pairs["gap"].round(10).factorize()
    terms = pairs.assign(which=which + 1).value_counts(["which", "left", "entered"]).reset_index(name="repeats")
    data = {"N": len(terms), "G": len(gaps), "M": len(MOVES), "gap": gaps.to_numpy(), **terms.to_dict("list")}
    data |= {"origin": MOVES[:, 0], "destination": MOVES[:, 1], "typical_gap": pairs["gap"].median()}
    draws, cores = like.reshape(-1, len(MOVES)), len(os.sched_getaffinity(0))
    options = {"chains": cores, "inits": {"rates": draws.mean(0)}, "seed": 1, "show_progress": False}
    options |= {"metric": "dense_e", "step_size": STAN_STEP, "inv_metric": np.cov(np.log(draws).T)}
    with tempfile.TemporaryDirectory() as folder:
        source = shutil.copy(Path(__file__).with_suffix(".stan"), folder)
        peer = CmdStanModel(stan_file=source, stanc_options={"O1": True}, cpp_options={"STAN_NO_RANGE_CHECKS": True})
        result = peer.sample(data, iter_warmup=0, iter_sampling=STAN_DRAWS, adapt_engaged=False, **options)
    reports = (re.search(r"([\d.]+) seconds \(Sampling\)", Path(file).read_text()) for file in result.csv_files)
    seconds = max(float(report[1]) for report in reports)
    return result.stan_variable("rates").reshape(cores, STAN_DRAWS, -1), seconds


def effective_draws() -> Iterator[Result]:
    """Neither side pays for compilation. seqppl pays for its search and warm-up, and Stan for its draws alone."""
    table = visits()
    by_seqppl(table, 0)
    ours = by_seqppl(table, 1)
    sides = ours, by_stan(table, ours[0])
    sizes = [convergence(draws)["ess_bulk"].to_numpy() for draws, _ in sides]
    error = np.sqrt(sum(draws.var((0, 1)) / size for (draws, _), size in zip(sides, sizes, strict=True)))
    np.testing.assert_array_less(np.abs(np.subtract(*(draws.mean((0, 1)) for draws, _ in sides))), 5 * error)
    seconds = [1000 * taken / size.min() for (_, taken), size in zip(sides, sizes, strict=True)]
    yield Result("1,000 effective draws by NUTS, continuous-time chain, 622 patients", "CmdStan", 10, *seconds)
