"""What a program imports first changes nothing. Each case needs an interpreter of its own."""

import subprocess
import sys

import pytest

USE = """
import numpyro
from numpyro.infer.util import log_density

assert log_density(lambda: numpyro.factor("term", 1.5), (), {}, {})[0] == 1.5
assert numpyro.infer.util.log_density is log_density
"""


@pytest.mark.parametrize(
    "imports", ["arviz, seqppl", "arviz, numpyro.distributions, seqppl", "arviz, numpyro.infer, seqppl"]
)
def test_numpyro_works_when_arviz_is_imported_first(imports):
    run = subprocess.run(
        [sys.executable, "-c", f"import {imports}\n{USE}"], capture_output=True, text=True, check=False
    )
    assert run.returncode == 0, run.stderr


def test_importing_seqppl_leaves_the_slow_libraries_for_later():
    slow = ("scipy.stats", "scipy.signal", "matplotlib", "arviz", "formulaic")
    check = f"import sys, seqppl; loaded = sys.modules.keys() & set({slow}); assert not loaded, loaded"
    run = subprocess.run([sys.executable, "-c", check], capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr


GARBAGE = """
import gc, weakref

class Cycle:
    pass

cycle = Cycle()
cycle.itself, watched = cycle, weakref.ref(cycle)
{before}
state = gc.isenabled(), bool(gc.get_freeze_count())
from seqppl.runtime.isolation import tracing
with tracing():
    del cycle
assert state == (gc.isenabled(), bool(gc.get_freeze_count()))
gc.collect()
assert (watched() is None) == {freed}
"""


@pytest.mark.slow
@pytest.mark.parametrize(("before", "freed"), [("", True), ("gc.disable(); gc.freeze()", False)])
def test_the_garbage_collector_is_left_as_the_user_had_it(before, freed):
    script = GARBAGE.format(before=before, freed=freed)
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
