"""Effective draws a second from NUTS on a Gaussian HMM, beside CmdStan with `hmm_marginal`."""

import logging
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import numpyro.distributions as dist
from cmdstanpy import CmdStanModel
from hidden_markov import simulate
from timing import Result

import seqppl
from seqppl.results.convergence import convergence

STATES, LENGTH, SEEDS = 3, 1_000, (1, 2)


class Run(NamedTuple):
    draws: np.ndarray  # [chain, draw, parameter]: the means, the standard deviations and the transition matrix
    seconds: float

    @property
    def ess(self) -> np.ndarray:
        return convergence(self.draws)["ess_bulk"].to_numpy()


def _side_by_side(*parameters: np.ndarray) -> np.ndarray:
    return np.concatenate([np.reshape(draws, (4, 1000, -1)) for draws in parameters], -1)


def _require_same_posterior(ours: Run, theirs: Run) -> None:
    means = [run.draws.mean((0, 1)) for run in (ours, theirs)]
    error = np.sqrt(sum(run.draws.var((0, 1)) / run.ess for run in (ours, theirs)))
    np.testing.assert_array_less(np.abs(means[0] - means[1]), 5 * error)
    np.testing.assert_allclose(ours.draws.std((0, 1)), theirs.draws.std((0, 1)), rtol=0.15)


def _seconds_per_thousand(runs: tuple[Run, ...]) -> float:
    return float(np.median([1000 * run.seconds / run.ess.min() for run in runs]))


def effective_draws() -> Iterator[Result]:
    """Neither side pays for compilation. seqppl pays for its search; Stan starts from the truth."""
    logging.getLogger("cmdstanpy").disabled = True
    truth, y = simulate(STATES, LENGTH, spacing=2.0)
    centre, spread = y.mean(), 2.5 * y.std()
    model = seqppl.zoo.HMM(STATES, priors={"mean": dist.Normal(centre, spread), "sd": dist.HalfNormal(spread)})
    with tempfile.TemporaryDirectory() as folder:
        source = shutil.copy(Path(__file__).with_name("hidden_markov.stan"), folder)
        peer = CmdStanModel(stan_file=source, stanc_options={"O1": True}, cpp_options={"STAN_NO_RANGE_CHECKS": True})

        def own(seed: int) -> Run:
            began = time.perf_counter()
            posterior = seqppl.fit(model, y, seed=seed, progress=False).posterior
            seconds = time.perf_counter() - began
            return Run(_side_by_side(*(posterior[name].values for name in ("mean", "sd", "transition"))), seconds)

        def by_stan(seed: int) -> Run:
            data = {"T": LENGTH, "K": STATES, "y": y, "centre": centre, "spread": spread}
            inits = {"transition": truth["transition"], "mu": truth["mean"], "sigma": truth["sd"]}
            options = {"chains": 4, "parallel_chains": len(os.sched_getaffinity(0)), "show_progress": False}
            began = time.perf_counter()
            # A dense metric gives Stan about four times the effective draws a second of its default.
            result = peer.sample(data, seed=seed, inits=inits, metric="dense_e", **options)
            seconds = time.perf_counter() - began
            return Run(_side_by_side(*map(result.stan_variable, ("mu", "sigma", "transition"))), seconds)

        own(0)
        turns = [(own(seed), by_stan(seed)) for seed in SEEDS]
    for turn in turns:
        _require_same_posterior(*turn)
    work = f"1,000 effective draws by NUTS, HMM, K={STATES}, T={LENGTH:,}"
    yield Result(work, "CmdStan", 25, *map(_seconds_per_thousand, zip(*turns, strict=True)))
