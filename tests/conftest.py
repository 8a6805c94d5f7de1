import os
import tempfile

# Imported before the workers start: on its first import of a day, ArviZ 0.23 writes a file over which they would race.
import arviz  # noqa: F401
import jax
import pytest


def pytest_configure(config):
    """The workers of one run share seqppl's cache, and leave the user's own alone. JAX's is kept for the next run."""
    if hasattr(config, "cache") and not jax.config.jax_compilation_cache_dir:
        jax.config.update("jax_compilation_cache_dir", str(config.cache.mkdir("jax")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    if "SEQPPL_CACHE" not in os.environ:
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["SEQPPL_CACHE"] = folder.name


def pytest_addoption(parser):
    parser.addoption("--optimised", action="store_true", help="compile every test at the level that users get")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """A small test is nearly all compilation, which XLA does sooner if it optimises less."""
    in_full = item.config.getoption("--optimised") or any(
        map(item.get_closest_marker, ("optimised", "manual", "study"))
    )
    jax.config.update("jax_disable_most_optimizations", not in_full)


@pytest.fixture
def float64():
    """Double precision for one test. Tests that do not ask for it see JAX's own defaults."""
    with jax.enable_x64(True):
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a fit or compiled code go to the same worker: each file, or each row of the model table."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(f"{item.path.parent.name}-{item.path.stem}"))
