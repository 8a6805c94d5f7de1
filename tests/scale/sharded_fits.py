"""Fits over several devices, which JAX allows only in a process that has asked for them before it starts.

Run as `sharded_fits.py SCENARIO OUTPUT [PORT PROCESS]`. With a port, it is one of two processes on loopback.
"""

import json
import os
import sys
import threading
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import simulators

import seqppl
from seqppl import zoo
from seqppl.distributions import Autoregressive, TimeVarying
from seqppl.runtime import threads

NUTS = {"chains": 2, "warmup": 10, "draws": 10, "starts": 2, "target_accept": 0.8}


def regimes():
    return [simulators.two_regimes(seed, length)[0] for seed, length in enumerate((90, 20, 35, 1, 50))]


def series():
    rng = np.random.default_rng(0)
    return [simulators.autoregression(rng, length) for length in (40, 25, 30, 12)]


def penalised(y):
    slope = numpyro.sample("slope", dist.Uniform(-1, 1))
    sd = numpyro.sample("sd", dist.HalfNormal(jnp.nanstd(y)))
    numpyro.factor("penalty", -30 * slope**2)
    numpyro.sample("y", Autoregressive(slope[None], 0.0, sd, length=len(y)), obs=y)


def centring(y):
    sd = numpyro.sample("sd", dist.HalfNormal())
    numpyro.sample("y", Autoregressive(jnp.array([0.5]), jnp.nanmean(y), sd, length=len(y)), obs=y)


def with_a_path(y):
    path = numpyro.sample("path", dist.Normal(jnp.zeros(len(y))).to_event(1))
    numpyro.sample("y", Autoregressive(jnp.array([0.5]), TimeVarying(path), 1.0, length=len(y)), obs=y)


def with_numpy(y):
    sd = numpyro.sample("sd", dist.HalfNormal(np.std(np.asarray(y))))
    numpyro.sample("y", Autoregressive(jnp.array([0.5]), 0.0, sd, length=len(y)), obs=y)


def outcome(model, data, **options):
    """The draws, or the error."""
    try:
        fit = seqppl.fit(model, data, progress=False, **options)
    except (ValueError, ConnectionError) as error:
        return f"{type(error).__name__}: {error}"
    return np.concatenate([draws.values.ravel() for draws in fit.posterior.values()]).tolist()


def both(model, data, **options):
    return [outcome(model, data, devices=devices, **options) for devices in ("all", None)]


def own_models():
    return {
        "map": both(penalised, series(), method="map", starts=1),
        "last device": outcome(penalised, series(), method="map", starts=1, devices=jax.devices()[-1:]),
        "statistic of y": outcome(centring, series(), devices="all"),
        "parameter for each row": outcome(with_a_path, series(), devices="all"),
        "numpy": outcome(with_numpy, series(), devices="all"),
        "few sequences": outcome(penalised, series()[:2], devices="all"),
        "em": outcome(penalised, series(), method="em", devices="all"),
        "batches": outcome(penalised, series(), method="svi", batch_size=2, devices="all"),
    }


def variational():
    return {"svi": both(penalised, series(), method="svi", draws=5, max_iterations=200)}


def zoo_models():
    rng = np.random.default_rng(0)
    tracks = simulators.tracks(rng, 5, 30).drop(columns="truth").iloc[7:]
    movement = zoo.HMM(2, {"step": "zero_inflated_gamma"}, transition="~ scale(water) + (1 | id)")
    levels = [simulators.local_level(rng, 40) for _ in range(3)]
    return {
        "covariates": both(movement, tracks, id="id", time="t", **NUTS | {"starts": 1, "chains": 1}),
        "one sequence each": both(zoo.Structural(), levels, method="mle", starts=1),
    }


def die_while_sampling():
    """Ends this process without a word, a moment after its first chain has begun."""
    run = threads.is_in_step

    def watched():
        if not sys._getframe(1).f_globals["__name__"].endswith("threads"):
            return run()
        threading.Timer(0.3, os._exit, (9,)).start()
        return run()

    threads.is_in_step = watched


def two_processes():
    process = jax.process_index()
    results = {
        "nuts": outcome(zoo.HMM(2), regimes(), devices="all", **NUTS),
        "mle": outcome(zoo.HMM(2), regimes(), devices="all", method="mle", starts=2),
        "other seed": outcome(zoo.HMM(2), regimes(), devices="all", seed=process),
    }
    if process == 1:
        Path(sys.argv[2]).write_text(json.dumps(results))
        die_while_sampling()
    return results | {"death": outcome(zoo.HMM(2), regimes(), devices="all", **NUTS | {"draws": 10**6})}


if __name__ == "__main__":
    scenario, output, *cluster = sys.argv[1:]
    warnings.simplefilter("ignore", seqppl.FitWarning)
    if cluster:
        address = f"127.0.0.1:{cluster[0]}"
        jax.distributed.initialize(
            address, 2, int(cluster[1]), coordinator_bind_address=address, cluster_detection_method="deactivate"
        )
    else:
        jax.config.update("jax_num_cpu_devices", 3)
    Path(output).write_text(json.dumps(globals()[scenario]()))
    # JAX would wait at exit for the process that has died, until its heartbeat is missed.
    os._exit(0)
