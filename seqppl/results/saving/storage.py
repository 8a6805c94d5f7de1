"""Saving a `Fit`, and building it again from its file."""

from dataclasses import fields
from importlib.metadata import version
from typing import Any

import jax
import numpy as np
import xarray as xr

from seqppl import zoo
from seqppl.data import Sequences
from seqppl.density.preparation import identified
from seqppl.density.program import Program
from seqppl.density.target import pick
from seqppl.infer.estimate import Estimate
from seqppl.infer.optimise.point import score_and_derive
from seqppl.results.fit import Fit
from seqppl.results.pointwise import MAX_HELD
from seqppl.results.saving import container, encoding, migrations
from seqppl.results.saving.container import Contents, Saved, unless_damaged
from seqppl.results.saving.outdated import OutdatedFit, with_advice
from seqppl.runtime.placement import on_host
from seqppl.zoo import Model
from seqppl.zoo.custom import Custom

KIND = "sequence"
_ZOO = {name: kind for name, kind in vars(zoo).items() if isinstance(kind, type) and issubclass(kind, Model)}
_ZOO["AnchoredLDS"] = migrations.AnchoredLDS


def _reference_log_likelihood(fit: Fit) -> float:
    """The log-likelihood at the first draw. `load` computes it again, to check that it has the same model."""
    with on_host():
        return float(score_and_derive(fit.replay.program, pick(fit.replay.draws, 0))[0])


def _releases() -> list[str]:
    return [version("seqppl"), jax.__version__]


def _describe_model(model: Model) -> dict[str, Any]:
    described = {"name": repr(model), "scales": model.scales, "fixed": model.held}
    if isinstance(model, Custom):
        return described | {"custom": {name: item for name, item in model.settings().items() if name != "function"}}
    recipe = {"zoo": type(model).__name__, "settings": model.settings(), "priors": model.priors}
    return described | recipe if type(model) in _ZOO.values() and encoding.is_portable(recipe) else described


def contents(fit: Fit) -> Contents:
    count = fit.replay.count
    # A larger pointwise log-likelihood is left out of the file. `to_arviz` computes it again after loading.
    pointwise = count > 1 and count * len(fit.data.values) <= MAX_HELD and fit.method != "prior"
    groups = fit.groups(log_likelihood=None if pointwise else False)
    description = {
        "method": fit.method,
        "model": _describe_model(fit.model),
        "data": {item.name: getattr(fit.data, item.name) for item in fields(fit.data)},
        "estimate": vars(fit.estimate) | {"draws": _draws_to_store(fit.estimate.draws, groups["posterior"])},
        "log_likelihood": _reference_log_likelihood(fit),
        "releases": _releases(),
    }
    return description, groups


def _draws_to_store(draws: dict[str, np.ndarray], posterior: xr.Dataset) -> dict[str, np.ndarray | None]:
    """The draws, with None for those that the posterior group holds as they are, under their own name."""

    def is_shown(name: str) -> bool:
        named = container.is_legal_name(name) and name in posterior.data_vars
        return named and np.array_equal(posterior[name], draws[name], equal_nan=True)

    return {name: None if is_shown(name) else own for name, own in draws.items()}


def _assemble(model: Model, described: dict[str, Any], data: Sequences, method: str, estimate: Estimate) -> Fit:
    with on_host():
        model = model.prepared(data, described["fixed"])
        if isinstance(model, _ZOO.get(described.get("zoo", ""), Model)):
            # The scales that the fit used, whatever rule this version has for them. If it did not model the
            # rounding of its data, they lack that entry.
            model.scales.pop("rounding", None)
            model.scales.pop("minnesota", None)  # Likewise for a VAR from before that prior.
            model.scales |= described["scales"]
        program, info = identified(Program.of(model, data))
    shapes = {name: draws.shape[2:] for name, draws in estimate.draws.items()}
    if shapes != {name: shape.shape for name, shape in info.shapes.items()}:
        raise LookupError("The model has other parameters than the draws.")
    return Fit(model, data, method, estimate, program, info)


def _agrees(fit: Fit, description: dict[str, Any]) -> bool:
    # A particle filter's estimate is repeated only with the same random numbers.
    if not fit.replay.info.exact and description.get("releases") != _releases():
        return True
    saved = description["log_likelihood"]
    return bool(np.isclose(_reference_log_likelihood(fit), saved, rtol=1e-7, atol=1e-6, equal_nan=True))


def _model(saved: Saved, given: Any, data: Sequences) -> Model:
    described = saved.description["model"]
    if given is None and "zoo" not in described:
        raise container.model_needed(described["name"])
    if isinstance(given, Custom) or (isinstance(given, Model) and saved.version > 1):
        return given
    with unless_damaged(saved.path):
        if isinstance(given, Model):
            family, settings = type(given), given.settings() | {"priors": given.priors}
        elif given is None:
            family, settings = _ZOO[described["zoo"]], described["settings"] | {"priors": described["priors"]}
        else:
            # A file that does not say what became of a scan's path is from when it was left among the parameters.
            return Custom(given, **{"path": "as written"} | described.get("custom", {}))
        if saved.version == 1:
            return migrations.model_of(family, settings, described["fixed"], data)
        return family(**settings)


def _model_change(saved: Saved, given: Any, model: Model, fit: Fit | None, error: Any) -> str | None:
    """Why the right model, with a sound file, may not give the likelihood that was saved."""
    if given is not None:
        same_name = saved.description["model"]["name"].partition("(")[0] == repr(model).partition("(")[0]
        if not same_name or saved.version > 1:
            return None
    if saved.version == 1:
        return migrations.change_in(fit) if fit else migrations.refusal_of(model, error, given is None)
    # The checksum rules out damage.
    return "seqppl or its libraries now give it another likelihood"


def rebuild(saved: Saved, given: Any) -> Fit:
    description, old = saved.description, saved.version == 1
    if given is not None and (not callable(given) or isinstance(given, type)):
        raise TypeError(f"The second argument of load is the model that was fitted; got {given!r}.")
    with unless_damaged(saved.path):
        draws = description["estimate"]["draws"]
        draws |= saved.draws([name for name, own in draws.items() if own is None])
        data, estimate = Sequences(**description["data"]), Estimate(**description["estimate"])
        described, method = description["model"], str(description["method"])
        name = str(described["name"])
        if old and migrations.is_no_longer_read(described.get("settings", {})):
            return OutdatedFit(saved, name, data, with_advice(estimate, "its formula is no longer accepted"))
        if description.get("outdated"):
            return OutdatedFit(saved, name, data, estimate)

    model, fit, cause = _model(saved, given, data), None, None
    try:
        data = migrations.data_of(model, data) if old else data
        fit = _assemble(model, described, data, method, estimate)
        if _agrees(fit, description):
            if old and isinstance(model, migrations.AnchoredLDS):
                with_advice(estimate, "an LDS now keeps the basis of a given transition or observation")
            return fit
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        fit, cause = None, error
    with unless_damaged(saved.path):
        if change := _model_change(saved, given, model, fit, cause):
            with_advice(estimate, change)
            return fit or OutdatedFit(saved, model, data, estimate)
    if given is None:
        raise ValueError(
            f"{saved.path} is damaged: its draws do not give the likelihood that was saved with them."
        ) from cause
    raise ValueError(
        f"{saved.path} holds a fit of {name}, and the model passed has other parameters or another likelihood. "
        "Pass the model as it was when fitted."
    ) from cause
