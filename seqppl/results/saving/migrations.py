"""Fits that 0.2.0 saved, in format 1, as today's models express them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd

from seqppl import zoo
from seqppl.data import Sequences
from seqppl.data.labels import as_text_categories, positions
from seqppl.distributions import SequenceDistribution
from seqppl.results.fit import Fit
from seqppl.zoo.formulas.terms import Formula, with_whole_splines

Settings = dict[str, Any]

_LARGE = 1e5
_OLD_FUNCTIONS = r"C|I|bs|cc|center|cr|poly|scale|log|exp|np\.(abs|cos|exp|log(10|1p|2)?|maximum|minimum|sin|sqrt)"


class AnchoredLDS(zoo.LDS):
    """An LDS as 0.2.0 built it around a given transition or observation: with free offsets, and lags without noise."""

    @property
    def _keeps_users_basis(self) -> bool:
        return False

    def labels(self, data: Sequences) -> dict[str, Sequence[Any]]:
        numbered = dict.fromkeys(("latent", "other_latent", "state"), range(self.latent_dim))
        return super().labels(data) | (numbered if self.given("observation") else {})


def model_of(family: type, old: Settings, fixed: dict[str, Any], data: Sequences) -> zoo.Model:
    """The model that computes what this class did with these arguments."""
    formulas = {text: with_whole_splines(text) for text in old["formulas"].values()}
    # A formula that came through a shorthand, such as transition=, is there twice.
    settings = {name: formulas.get(value, value) if isinstance(value, str) else value for name, value in old.items()}
    settings["formulas"] = {name: formulas[text] for name, text in old["formulas"].items()}
    if family is zoo.LDS and {"transition", "observation"} & {*fixed, *settings["priors"]}:
        family = AnchoredLDS
    return family(**(_hmm(settings, len(data.columns)) if issubclass(family, zoo.HMM) else settings))


def _hmm(settings: Settings, columns: int) -> Settings:
    """Arguments that did not apply were ignored, and Student-t columns were independent.

    That rounding was not modelled needs no argument: the stored scales say so.
    """
    emission = settings["emission"]
    families = set(emission.values()) if isinstance(emission, dict) else {emission}
    matters = {
        "covariance": emission == "gaussian" and columns > 1 and settings["covariance"] != "full",
        "components": "gaussian_mixture" in families and settings["components"] != 2,
        "trials": "binomial" in families,
    }
    settings = {name: value for name, value in settings.items() if matters.get(name, True)}
    return settings | {"covariance": "diagonal"} if emission == "student_t" and columns > 1 else settings


def data_of(model: zoo.Model, data: Sequences) -> Sequences:
    """Every covariate that NumPy did not hold as numbers or dates was a set of categories."""
    if data.covariates is None:
        return data
    covariates = data.covariates.copy()
    for name in {name for text in model.formulas.values() for name in Formula(text).term_variables}:
        dtype = covariates[name].dtype
        if pd.api.types.is_string_dtype(dtype) or dtype.kind == "m":
            covariates[name] = as_text_categories(covariates[name])
    return replace(data, covariates=covariates)


def is_no_longer_read(settings: Settings) -> bool:
    """Whether a formula is refused today that 0.2.0 rightly took. One that reaches for other code never was."""
    refused = []
    for text in settings.get("formulas", {}).values():
        try:
            Formula(text)
        except ValueError:
            refused.append(re.sub(r"`[^`\\'\"]*`", "x", text))
    text = " ".join(refused)
    known = all(re.fullmatch(_OLD_FUNCTIONS, called) for called in re.findall(r"([^\W\d][\w.]*)\s*\(", text))
    return bool(refused) and known and not re.search(r"\\|__", text)


def refusal_of(model: zoo.Model, error: Exception, from_file: bool) -> str | None:
    """The reason, if today's checks refuse what 0.2.0 fitted. A model that was passed may simply be the wrong one."""
    new_checks = ["would score many copies", *(f"prior for {name} allows" for name in model.priors)]
    refused = isinstance(error, ValueError) and (from_file or any(text in str(error) for text in new_checks))
    return f"it is now refused ({error})" if refused else None


def change_in(fit: Fit) -> str | None:
    """What gives the old draws another likelihood today, where no argument brings the old form back.

    The file has no checksum, so a difference that nothing here explains is damage.
    """
    factors = [factor for text in fit.model.formulas.values() for factor in Formula(text).factors.values()]
    if any(_had_whole_number_arithmetic(factor, fit.data.covariates) for factor in factors):
        return "its formula's arithmetic on integers could overflow, and is now done in floating point"
    law = fit.replay.law
    if _skipped_values(law, fit.data):
        return "values near a gap that were left out of the likelihood now count"
    if law.state_kind == "discrete" and law.provides("emission") and _lost_digits(law.emission):
        return "the density of its emissions lost digits at such extreme parameters, and is now exact"
    return None


def _skipped_values(law: SequenceDistribution, data: Sequences) -> bool:
    missing = np.isnan(data.table).any(1)
    if law.conditioned_on and law.state_kind == "discrete" and law.hidden:
        # A switching autoregression skipped the values after each gap.
        return bool((missing[:-1] & ~missing[1:] & ~data.starts[1:]).any())
    return bool(missing[positions(data.lengths) < law.conditioned_on].any())


def _lost_digits(emission: Any) -> bool:
    """The logarithms of gamma functions of large arguments cancelled."""
    laws = jax.tree.leaves(emission, is_leaf=lambda node: isinstance(node, dist.Normal | dist.MultivariateNormal))
    return any(np.max(leaf, initial=0) > _LARGE for leaf in laws if not isinstance(leaf, dist.Distribution))


def _had_whole_number_arithmetic(factor: Any, covariates: Any) -> bool:
    whole = re.search("[<>]|[=!]=", factor.name) or any(
        covariates[name].dtype.kind in "biu" for name in factor.variables
    )
    return bool(whole and re.search(r"[-+*]|np\.", factor.name))
