"""`check_model`: whether a model's simulation, density, gradient and state queries agree."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from seqppl.arguments import require_whole
from seqppl.data import Sequences
from seqppl.density.preparation import build_target
from seqppl.density.target import evaluate
from seqppl.distributions import UnsupportedQuery
from seqppl.fitting import as_model, read
from seqppl.infer.optimise.starts import find_starts, given_values
from seqppl.runtime.placement import on_host
from seqppl.testing import density_checks, state_checks
from seqppl.testing.probe import Disagreement, NotApplicable, Probe
from seqppl.zoo.base import Model

MAX_VALUES = 20_000
CHECKS: dict[str, Callable[[Probe], str]] = {
    "priors": density_checks.priors,
    "gradient": density_checks.gradient,
    "simulation": density_checks.simulation,
    "residuals": density_checks.residuals,
    "scores": state_checks.scores,
    "timing": state_checks.timing,
    "filter": state_checks.filtering,
    "paths": state_checks.paths,
    "moves": state_checks.moves,
}


class ModelCheckError(AssertionError):
    """Parts of a model disagree. `report` is the table of all the checks.

    Example:
        >>> import jax, numpy as np, numpyro
        >>> from numpyro.distributions import Normal
        >>> from seqppl import testing
        >>> def model(y):
        ...     mean = jax.lax.stop_gradient(numpyro.sample("mean", Normal()))
        ...     numpyro.sample("y", Normal(mean), obs=y)
        >>> try:
        ...     testing.check_model(model, np.arange(5.0))
        ... except testing.ModelCheckError as error:
        ...     print(error.report.loc["gradient", "result"])
        failed
    """

    report: pd.DataFrame


def _probe(model: Model, data: Sequences, init: Mapping[str, Any], seed: int) -> Probe:
    """The model at a point from which a fit might start."""
    target, info = build_target(model, data)
    rng = np.random.default_rng(seed)
    given = given_values(model, data, info, init)
    try:
        starts = find_starts(target, model, data, rng, 1, given)
    except ValueError:
        # If only the gradient is at fault, its check can say where.
        z = rng.uniform(-1, 1, target.size)
        if (found := evaluate(target, z)).finite or not np.isfinite(found.value):
            raise
        return Probe(model, data, target, info, z, np.ones(target.size), seed)
    # A guess may be special, with a correlation of zero, say, that would hide an error.
    nudged = starts.points[0] + 0.1 * starts.unit * rng.normal(size=target.size)
    z = nudged if not given and evaluate(target, nudged).finite else starts.points[0]
    return Probe(model, data, target, info, z, starts.unit, seed)


def _outcome(check: Callable[[Probe], str], probe: Probe) -> tuple[str, str]:
    try:
        return "passed", check(probe)
    except Disagreement as failure:
        return "failed", str(failure)
    except (NotApplicable, UnsupportedQuery) as reason:
        return "skipped", str(reason)


def check_model(
    model: Any,
    data: Any,
    *,
    seed: int = 0,
    column: Any = None,
    id: Hashable = None,
    time: Hashable = None,
    wide: bool = False,
    covariates: Sequence[str] | str = (),
    init: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Check that a model's simulation, density, gradient and state queries agree, without fitting it.

    This tests the model's code, not whether it suits the data. The arguments are those of `seqppl.fit`. The
    checks are made near a starting point of that fit, or at `init`.

    Returns:
        A row for each check: its result, "passed" or "skipped", and what was found or why it does not apply.

    Raises:
        ModelCheckError: naming what disagrees, and the likely cause.

    Example:
        >>> import seqppl
        >>> from seqppl import testing, zoo
        >>> gnp = seqppl.datasets.load("gnp")
        >>> testing.check_model(zoo.AR(1), gnp).loc["gradient", "result"]
        'passed'
    """
    require_whole("seed", seed, minimum=0)
    unprepared = as_model(model, covariates)
    sequences = read(unprepared, data, column, id, time, wide)
    if sequences.values.size > MAX_VALUES:
        raise ValueError(
            f"The data has {sequences.values.size:,} values, and check_model takes at most {MAX_VALUES:,}, since it "
            "simulates them hundreds of times. Pass a part: a hundred steps will do."
        )
    with on_host():
        probe = _probe(unprepared.prepared(sequences, fixed), sequences, init or {}, seed)
        outcomes = {name: _outcome(check, probe) for name, check in CHECKS.items()}
    report = pd.DataFrame.from_dict(outcomes, orient="index", columns=["result", "detail"]).rename_axis("check")
    if failures := [f"\n- {name}: {detail}" for name, (result, detail) in outcomes.items() if result == "failed"]:
        error = ModelCheckError(f"{probe.model} failed {len(failures)} of its checks.{''.join(failures)}")
        error.report = report
        raise error
    return report
