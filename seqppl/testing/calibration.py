"""Simulation-based calibration: draw parameters from the prior, simulate, fit, and rank the truth among the draws."""

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from tqdm import tqdm

from seqppl.arguments import require_whole
from seqppl.data import Sequences
from seqppl.density.target import Target, constrain, evaluate, locate, pick
from seqppl.fitting import as_model, fit_prepared, read
from seqppl.infer.relabelling import labels
from seqppl.infer.relabelling.symmetry import find_symmetry
from seqppl.results import Fit
from seqppl.runtime.placement import on_host
from seqppl.testing import ledger
from seqppl.testing.calibration_result import Calibration
from seqppl.zoo.base import Model, Values

# Replications are simulated this many at a time, so that a longer run begins with those of a shorter one.
_BLOCK = 50


def _target(fit: Fit) -> Target:
    return Target(fit.replay.program, fit.replay.info.latent_sites, fit.replay.info.exact)


def _pooled(fit: Fit) -> Values:
    """Every draw, chain after chain."""
    return {name: np.concatenate(chains) for name, chains in fit.estimate.draws.items()}


def _quantities(fit: Fit, points: np.ndarray) -> pd.DataFrame:
    """[point, quantity]: the reported parameters, and the log-likelihood, which shows errors in their joint law."""
    target = jax.device_put(_target(fit))
    table = pd.DataFrame(fit.naming.flatten(constrain(target, points), 1), columns=fit.naming.entries())
    return table.assign(log_likelihood=[evaluate(target, z).log_likelihood for z in points])


class _Block(NamedTuple):
    prior: Fit
    truths: np.ndarray  # the prior's draws, as points
    simulated: np.ndarray  # a data set from each, with the gaps of the original


class _Study:
    """One model with its priors frozen, and the replications that a seed gives it."""

    def __init__(self, model: Model, data: Sequences, seed: int, ranked: int, options: dict[str, Any]) -> None:
        self.model, self.data, self.seed, self.ranked, self.options = model, data, seed, ranked, options
        self.block = lru_cache(1)(self._block)
        prior, truths, _ = self.block(0)
        self.symmetry = find_symmetry(_target(prior), model, prior.replay.info, truths[0])
        self.names = _distinct(_quantities(prior, truths))

    def _block(self, number: int) -> _Block:
        seed = int(np.random.default_rng([self.seed, 0, number]).integers(2**31))
        prior = fit_prepared(self.model, self.data, method="prior", draws=_BLOCK, seed=seed, progress=False)
        if not np.array_equal(prior.replay.observe().data.table, self.data.table, equal_nan=True):
            raise ValueError(f"{self.model} must observe its data as it is, with obs=y. Transform the data beforehand.")
        if prior.replay.law.exact:
            raise ValueError("Calibration simulates at the data's times, and an exact entry has its own. Drop exact=.")
        simulated = prior.simulate(_BLOCK, seed=seed + 1).values
        if self.data.symbols is not None:
            simulated = pd.Index(self.data.symbols, dtype=object).get_indexer(simulated.ravel())
        simulated = np.where(np.isnan(self.data.values), np.nan, simulated.reshape(-1, *self.data.values.shape))
        return _Block(prior, locate(_target(prior), _pooled(prior)), simulated)

    def replicate(self, number: int) -> dict[str, Any]:
        _, truths, simulated = self.block(number // _BLOCK)
        rng = np.random.default_rng([self.seed, 1, number])
        data = replace(self.data, values=simulated[number % _BLOCK])
        try:
            fit = fit_prepared(self.model, data, seed=int(rng.integers(2**31)), progress=False, **self.options)
        except ValueError as error:
            return {"error": str(error)}
        draws, count = _pooled(fit), fit.posterior.sizes["chain"] * fit.posterior.sizes["draw"]
        if count < self.ranked:
            raise ValueError(f"Each fit has {count} draws, and ranked={self.ranked} are needed. Lower ranked.")
        target, truth = _target(fit), truths[[number % _BLOCK]]
        if self.symmetry is not None:
            # The draws keep the labels that the fit gave them, so that those are tested too.
            truth = labels.align_with(target, self.model, self.symmetry, truth, draws)
        kept = locate(target, pick(draws, np.arange(self.ranked) * count // self.ranked))
        true, drawn = np.split(_quantities(fit, np.vstack([truth, kept]))[self.names].to_numpy(), [1])
        ranks = (drawn < true).sum(0) + rng.integers((drawn == true).sum(0) + 1)
        return {"ranks": dict(zip(self.names, ranks.tolist(), strict=True)), "problems": fit.problems}

    def settings(self) -> dict[str, Any]:
        """What a stored run must share with this one. The digest covers the priors and the layout of the data."""
        numbers = np.concatenate([part.ravel() for part in self.block(0)[1:]])
        digest = hashlib.sha256(" ".join(f"{number:.3g}" for number in numbers).encode()).hexdigest()[:16]
        options = {name: repr(value) for name, value in self.options.items()}
        return {"model": repr(self.model), "seed": self.seed, "ranked": self.ranked, **options, "simulations": digest}


def _distinct(table: pd.DataFrame) -> list[str]:
    """The columns that vary, less those that only mirror an earlier one, as 1 - p does p."""
    varying = table.loc[:, ~np.isclose(table, table.iloc[0], rtol=1e-12, atol=0).all(0)]
    mirrored = np.tril(varying.corr("spearman").abs().to_numpy() > 1 - 1e-9, -1).any(1)
    return list(varying.columns[~mirrored])


def _run(study: _Study, replications: int, store: Path | None, progress: bool) -> list[dict[str, Any]]:
    records = [] if store is None else ledger.resume(store, study.settings(), study.names)[:replications]
    pending = range(len(records), replications)
    for number in tqdm(pending, "calibrating", replications, initial=len(records), disable=not progress):
        records.append(study.replicate(number))
        if len(records) == min(replications, 3) and all("error" in record for record in records):
            raise ValueError(f"The first {len(records)} fits all failed. {records[0]['error']}")
        if store is not None:
            ledger.append(store, records[-1])
    return records


def calibrate(
    model: Any,
    data: Any,
    *,
    replications: int = 200,
    seed: int = 0,
    ranked: int = 99,
    store: str | Path | None = None,
    progress: bool = True,
    column: Any = None,
    id: Hashable = None,
    time: Hashable = None,
    wide: bool = False,
    covariates: Sequence[str] | str = (),
    fixed: Mapping[str, Any] | None = None,
    **options: Any,
) -> Calibration:
    """Test that fits of this model give its posterior. If they do, the ranks of the true values are uniform.

    Args:
        model: a zoo model or a NumPyro function, with proper priors. Those of a function must not depend on `y`.
        data: sets the lengths, gaps and covariates of every simulated data set, and a zoo model's default priors.
        replications: how many data sets to simulate and fit.
        seed: fixes each replication, however many are asked for.
        ranked: how many evenly spaced draws of each fit the truth is ranked among. They should be nearly independent.
        store: a file that gets each replication as it ends. A run resumes from it, so delete it if the model changes.
        progress: whether to show a progress bar on standard error.
        column, id, time, wide, covariates, fixed, options: as for `seqppl.fit`.

    Example:
        >>> import seqppl
        >>> from seqppl import testing, zoo
        >>> gnp = seqppl.datasets.load("gnp")
        >>> options = {"chains": 1, "warmup": 100, "draws": 100, "progress": False}
        >>> study = testing.calibrate(zoo.AR(1), gnp, replications=2, ranked=9, **options)
        >>> len(study.ranks)
        2
    """
    for name, value, least in (("replications", replications, 2), ("seed", seed, 0), ("ranked", ranked, 3)):
        require_whole(name, value, minimum=least)
    if options.get("method") not in (None, "nuts", "pmmh", "svi"):
        raise ValueError(f"Calibration needs a posterior: use 'nuts', 'pmmh' or 'svi', not {options['method']!r}.")
    unprepared = as_model(model, covariates)
    sequences = read(unprepared, data, column, id, time, wide)
    with on_host():
        prepared = unprepared.prepared(sequences, fixed)
        study = _Study(prepared, sequences, seed, ranked, options)
        records = _run(study, replications, None if store is None else Path(store), progress)
    return Calibration(repr(prepared), records, ranked)
