"""The command's options, and the model that they describe."""

import argparse
import inspect
import math
from pathlib import Path
from typing import Any

import pandas as pd

import seqppl
from seqppl import datasets, zoo
from seqppl.data.times.clock import UNITS
from seqppl.fitting import METHODS
from seqppl.kernels.neural import BODIES
from seqppl.zoo.emissions import FAMILIES

MODELS = {name.lower(): getattr(zoo, name) for name in zoo.__all__ if zoo.Model in getattr(zoo, name).__mro__[1:]}
OUTPUTS = ("summary.csv", "states.csv", "forecast.csv", "plot.png", "fit.nc")
# What a model gets for a required argument that the command line leaves out.
_DEFAULTS = {"states": 2, "order": 1, "latent_dim": 1, "factors": 1}


def _label(text: str) -> int | str:
    return int(text) if text.strip().removeprefix("-").isdecimal() else text.strip()


def _number_or_column(text: str) -> float | str:
    number = float(pd.to_numeric(text, errors="coerce"))
    if math.isnan(number):
        return text
    return int(number) if number.is_integer() else number


def _pairs(text: str) -> str | list[tuple[int | str, ...]]:
    """Labels that hold a hyphen are joined by a colon instead."""
    if "-" not in text and ":" not in text:
        return text
    return [tuple(map(_label, pair.split(":" if ":" in pair else "-"))) for pair in text.split(",")]


def whole_numbers(text: str) -> int | tuple[int, ...]:
    """One, or several with commas. argparse shows this function's name if the text is neither."""
    return tuple(map(int, text.split(","))) if "," in text else int(text)


def periods(text: str) -> int | dict[float, int]:
    """A whole period, or periods and their numbers of harmonics."""
    if ":" not in text:
        return int(text)
    return {float(period): int(count) for period, count in (pair.split(":") for pair in text.split(","))}


# The options that become a model's arguments, with what argparse needs to know of each.
_MODEL_OPTIONS: dict[str, dict[str, Any]] = {
    "states": {"type": int, "metavar": "K", "help": "hidden states, or an LDS's latent dimensions"},
    "emission": {
        "action": "append",
        "metavar": "E",
        "help": f"FAMILY, or COLUMN=FAMILY for each column: {', '.join(FAMILIES)}",
    },
    "order": {"type": whole_numbers, "metavar": "P", "help": "lags; for arima p,d,q"},
    "seasonal_order": {"type": whole_numbers, "metavar": "P,D,Q,S", "help": "of arima, as in 0,1,1,12"},
    "body": {"choices": BODIES, "help": "the network of a neural sequence model"},
    "trend": {"choices": ("level", "linear", "damped", "none")},
    "seasonal": {"type": periods, "metavar": "PERIOD", "help": "or periods and their harmonics, as in 7:3,365.25:2"},
    "cycle": {"action": "store_const", "const": True, "help": "add a stochastic cycle"},
    "ar": {"type": int, "metavar": "P", "help": "add an autoregression to a structural model"},
    "varying": {"metavar": "FORMULA", "help": "covariates whose coefficients drift"},
    "switching": {
        "action": "append",
        "metavar": "PART",
        "help": "mean, intercept, coefficients or noise_sd (for a VAR, covariance); repeat it for several",
    },
    "trials": {
        "type": lambda text: int(text) if text.isdigit() else text,
        "help": "of binomial emissions: a number or a column",
    },
    "exposure": {
        "type": _number_or_column,
        "help": "of a structural model's counts, or their trials: a number or a column",
    },
    "factors": {"type": int, "metavar": "K", "help": "of a dynamic factor model"},
    "tightness": {"type": float, "help": "of a VAR's Minnesota prior"},
    "transition": {"metavar": "FORMULA", "help": 'covariates of the transitions, as in "~ x + (1 | id)"'},
    "regressors": {"metavar": "FORMULA"},
    "moves": {"type": _pairs, "help": "all, left_to_right or banded; in continuous time also pairs, as in 1-2,2-1,2-3"},
    "exact": {"type": _label, "action": "append", "metavar": "STATE", "help": "one whose entry is timed exactly"},
    "misread": {"type": _pairs, "metavar": "PAIRS", "help": "true states and their wrong readings, as in 1-2,2-1"},
    "duration": {"choices": ("negative_binomial", "poisson"), "help": "the law of a semi-Markov model's stays"},
    "known": {"metavar": "COLUMN", "help": "that holds the state where it is known"},
    "rates": {"metavar": "FORMULA", "help": "covariates of the rates of a chain in continuous time"},
    "integrated": {"action": "store_const", "const": True, "help": "the Ornstein-Uhlenbeck process is the velocity"},
    "time_unit": {"choices": UNITS, "help": "of the rates, if the times are dates"},
}


def parser() -> argparse.ArgumentParser:
    command = argparse.ArgumentParser("seqppl", description="Bayesian sequence models.")
    command.add_argument("--version", action="version", version=seqppl.__version__)
    fit = command.add_subparsers(dest="command", required=True).add_parser(
        "fit",
        help="fit a model, and print its parameters and states",
        epilog="example: seqppl fit hmm gnp --states 2",
    )
    fit.add_argument(
        "model",
        metavar="MODEL",
        type=lambda name: name.lower().replace("_", "").replace("-", ""),
        choices=MODELS,
        help=", ".join(MODELS),
    )
    fit.add_argument(
        "source",
        metavar="SOURCE",
        help=f"a CSV, TSV, Excel or Parquet file, or one of {', '.join(datasets.NAMES)}",
    )

    data = fit.add_argument_group("data")
    data.add_argument("--column", action="append", help="the column to model; repeat it for several")
    data.add_argument("--id", help="the column that says which sequence a row belongs to")
    data.add_argument(
        "--time", action="append", help="the column that orders the rows; repeat it for a date and a time"
    )
    data.add_argument("--wide", action="store_true", help="each column is a sequence of its own")

    model = fit.add_argument_group("model")
    for option, settings in _MODEL_OPTIONS.items():
        model.add_argument(f"--{option.replace('_', '-')}", **settings)

    run = fit.add_argument_group("fitting and output")
    run.add_argument("--method", choices=METHODS, help="by default nuts, or pmmh where that is needed")
    run.add_argument("--seed", type=int, default=0, metavar="N")
    run.add_argument("--draws", type=int, default=1000, metavar="N", help="for each chain")
    run.add_argument("--forecast", type=int, metavar="N", help="steps to forecast")
    run.add_argument("--forecast-at", nargs="+", metavar="TIME", help="in continuous time, the times to forecast at")
    run.add_argument("--future", metavar="FILE", help="covariates for those steps")
    run.add_argument("--out", type=Path, metavar="DIR", help=f"write {', '.join(OUTPUTS)}")
    run.add_argument("--overwrite", action="store_true", help="replace those files if they exist")
    run.add_argument("--quiet", action="store_true", help="show no progress")
    return command


def _emission(given: list[str]) -> str | dict[str, str]:
    if len(given) == 1 and "=" not in given[0]:
        return given[0].lower()
    if not all("=" in pair for pair in given):
        raise ValueError("For several families, write each as --emission COLUMN=FAMILY.")
    return {column: family.lower() for column, family in (pair.rsplit("=", 1) for pair in given)}


def chosen_model(arguments: argparse.Namespace) -> zoo.Model:
    family = MODELS[arguments.model]
    accepted = inspect.signature(family).parameters
    settings: dict[str, Any] = {
        name: value
        for name, value in _DEFAULTS.items()
        if name in accepted and accepted[name].default is inspect.Parameter.empty
    }
    for option in _MODEL_OPTIONS:
        if (value := getattr(arguments, option)) is None:
            continue
        name = {"states": "latent_dim", "regressors": "controls"}.get(option, option) if family is zoo.LDS else option
        if name not in accepted or (family in (zoo.Markov, zoo.ContinuousTimeMarkov) and option == "states"):
            raise ValueError(f"--{option.replace('_', '-')} does not apply to {arguments.model}. Leave it out.")
        settings[name] = _emission(value) if option == "emission" else value
    if family is zoo.ARIMA and not settings.keys() & {"order", "seasonal_order"}:
        raise ValueError("arima needs its orders. Give --order p,d,q, as in --order 1,1,1; for white noise, 0,0,0.")
    if settings.get("trend") == "none":
        settings["trend"] = None
    return family(**settings)
