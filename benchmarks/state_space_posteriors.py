"""Posteriors beside pymc-extras with nutpie: python benchmarks/state_space_posteriors.py PEER_PYTHON [CASE ...]

The figure is the least bulk ESS over the seconds from the start of a fresh process. Both sides have the same priors,
and their default sizes. The peer integrates its first state out under a wide prior, and gets the ARIMA's data already
differenced, which halves its state. With --short it runs briefly, and is charged only for its kept draws.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from typing import Any

import numpy as np
import pandas as pd
from fresh import reference_file

TARGETS = {"airline": 40, "airline_arima": 20, "births": 20}
SHORT = {"chains": 2, "tune": 150, "draws": 150}


def series(case: str) -> np.ndarray:
    file, column = ("us_births.csv", "births") if case == "births" else ("airline.csv", "passengers")
    return np.log(pd.read_csv(reference_file(file))[column].to_numpy(float))


def ours(case: str) -> dict[str, Any]:
    import seqppl
    from seqppl import zoo

    models = {
        "airline": lambda: zoo.Structural("linear", seasonal=12),
        "airline_arima": lambda: zoo.ARIMA((0, 1, 1), (0, 1, 1, 12)),
        "births": lambda: zoo.Structural("level", seasonal={7: 3, 365.25: 2}),
    }
    fit = seqppl.fit(models[case](), series(case), progress=False)
    table = fit.summary()
    noise = table.loc["noise_sd" if case == "airline_arima" else "observation_sd"]
    return {
        "ess": table["ess_bulk"].min(),
        "noise": [noise["mean"], noise["sd"]],
        "step": float(fit.model.scales["step"]),
    }


def theirs(case: str, step: float, short: bool) -> dict[str, Any]:
    import arviz as az
    import nutpie
    import pymc as pm
    import pytensor.tensor as pt
    from pymc_extras.statespace import BayesianSARIMAX
    from pymc_extras.statespace import structural as parts

    y = series(case)
    if case == "airline_arima":
        system, y = BayesianSARIMAX((0, 0, 1), (0, 0, 1, 12), verbose=False), np.diff(y[12:] - y[:-12])
        widths: dict[str, Any] = {"sigma_state": 2.5}
    else:
        if case == "airline":
            signal = parts.LevelTrend(order=2, innovations_order=2) + parts.TimeSeasonality(12, name="season")
            widths = {"sigma_level_trend": [1.5, 0.5], "sigma_season": 0.5}
        else:
            seasons = parts.FrequencySeasonality(7, n=3, name="week") + parts.FrequencySeasonality(
                365.25, n=2, name="year"
            )
            signal = parts.LevelTrend(order=1, innovations_order=1) + seasons
            widths = {"sigma_level_trend": [1.5], "sigma_week": 0.5 / 3**0.5, "sigma_year": 0.5 / 2**0.5}
        system, y = (signal + parts.MeasurementError(name="obs")).build(verbose=False), y - y.mean()
        widths["sigma_obs"] = 1.5

    # In units of the typical change, the peer's fixed jitter does it no harm.
    with pm.Model(coords=system.coords) as model:
        for name, info in system.param_info.items():
            if name in widths:
                pm.HalfNormal(name, np.array(widths[name]), dims=info["dims"])
            elif name.endswith("ma_params"):
                pm.Uniform(name, -1, 1, dims=info["dims"])
            else:
                value = 1e6 * pt.eye(system.k_states) if name == "P0" else pt.zeros(info["shape"])
                pm.Deterministic(name, value, dims=info["dims"])
        system.build_statespace_graph(y[:, None] / step)
    compiled = nutpie.compile_pymc_model(model)
    began = time.perf_counter()
    trace = nutpie.sample(compiled, seed=0, progress_bar=False, **(SHORT if short else {"chains": 4}))
    seconds = time.perf_counter() - began
    kept, warm = (float(trace[group]["n_steps"].sum()) for group in ("sample_stats", "warmup_sample_stats"))
    ess = az.ess(trace, var_names=[site.name for site in model.free_RVs])
    noise = step * trace["posterior"]["sigma_state" if case == "airline_arima" else "sigma_obs"]
    found = {"ess": min(float(part.min()) for part in ess.data_vars.values()), "noise": [float(noise.mean())]}
    return found | ({"seconds": seconds * kept / (kept + warm)} if short else {})


def measure(python: str, *arguments: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        caches = {"SEQPPL_CACHE": "", "NUMBA_CACHE_DIR": folder, "PYTENSOR_FLAGS": f"base_compiledir={folder}"}
        began = time.perf_counter()
        output = subprocess.check_output([python, __file__, "--side", json.dumps(arguments)], env=os.environ | caches)
        return {"seconds": time.perf_counter() - began} | json.loads(output.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="a Python that has pymc-extras and nutpie")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(TARGETS)}")
    parser.add_argument("--short", action="store_true")
    arguments = parser.parse_args()
    for case in arguments.cases or TARGETS:
        own = measure(sys.executable, case)
        peer = measure(arguments.python, case, own["step"], arguments.short)
        np.testing.assert_allclose(peer["noise"][0], own["noise"][0], atol=0.5 * own["noise"][1])
        ratio = own["ess"] / own["seconds"] / (peer["ess"] / peer["seconds"])
        sides = (f"ESS {side['ess']:,.0f} in {side['seconds']:.1f} s" for side in (own, peer))
        print(f"{case}: {' against '.join(sides)}; {ratio:.1f} times, for a target of {TARGETS[case]}", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--side"]:
        given = json.loads(sys.argv[2])
        print(json.dumps(ours(*given) if len(given) == 1 else theirs(*given)))
    else:
        main()
