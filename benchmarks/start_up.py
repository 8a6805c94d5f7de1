"""Three states of earthquake counts, from the start of a process to the printed summary, beside plain NumPyro."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import numpy as np
from fresh import reference_file
from timing import Result

OURS = """
import sys
import numpy as np
import seqppl

y = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1)[:, 1]
fit = seqppl.fit(seqppl.zoo.HMM(3, "poisson"), y, progress=False)
print(fit.summary())
print(*fit.params["rate"])
"""

PLAIN_NUMPYRO = """
import sys
import numpy as np
import numpyro

numpyro.set_host_device_count(4)
numpyro.enable_x64()
import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro.contrib.control_flow import scan
from numpyro.infer import MCMC, NUTS

def model(y, scale):
    transition = numpyro.sample("transition", dist.Dirichlet(jnp.ones((3, 3))).to_event(1))
    rate = numpyro.sample("rate", dist.Exponential(1 / scale).expand([3]).to_event(1))
    rows = jnp.vstack([transition, jnp.linalg.solve((jnp.eye(3) - transition + 1).T, jnp.ones(3))])

    def step(previous, count):
        state = numpyro.sample("state", dist.Categorical(rows[previous]), infer={"enumerate": "parallel"})
        numpyro.sample("y", dist.Poisson(rate[state]), obs=count)
        return state, None

    scan(step, 3, y)

y = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1)[:, 1]
mcmc = MCMC(NUTS(model), num_warmup=1000, num_samples=1000, num_chains=4, progress_bar=False)
mcmc.run(jax.random.key(0), y, y.mean() + 2 * y.std())
mcmc.print_summary()
print(*np.sort(mcmc.get_samples()["rate"]).mean(0))
"""
TURNS = 2


def _run(program: str, environment: dict[str, str]) -> tuple[float, np.ndarray]:
    began = time.perf_counter()
    command = [sys.executable, "-u", "-c", program, reference_file("earthquakes.csv")]
    with subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.PIPE, text=True) as process:
        seconds, last = [(time.perf_counter() - began, line) for line in process.stdout][-1]
    return seconds, np.array(last.split(), float)


def _turn() -> list[float]:
    """Seconds: ours cold and again; the peer's; and the peer's again, with JAX's own cache on for every program."""
    with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs:
        cached = {"JAX_COMPILATION_CACHE_DIR": theirs, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
        runs = [_run(OURS, {"SEQPPL_CACHE": ours}) for _ in range(2)] + [_run(PLAIN_NUMPYRO, {})]
        runs.append([_run(PLAIN_NUMPYRO, cached) for _ in range(2)][1])
    seconds, rates = zip(*runs, strict=True)
    np.testing.assert_allclose(rates, [rates[0]] * 4, rtol=0.03)
    return list(seconds)


def earthquakes() -> Iterator[Result]:
    cold, rerun, peer, peer_cached = map(statistics.median, zip(*(_turn() for _ in range(TURNS)), strict=True))
    yield Result("Earthquakes, from a cold start", "plain NumPyro", 2, cold, peer)
    yield Result("Earthquakes, on a rerun", "plain NumPyro", 4, rerun, peer)
    yield Result("Earthquakes, on a rerun", "plain NumPyro with JAX's disk cache", 4, rerun, peer_cached)
