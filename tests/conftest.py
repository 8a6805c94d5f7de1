import os
import tempfile

# Imported before the workers start: on its first import of a day, ArviZ 0.23 writes a file over which they would race.
import arviz  # noqa: F401
import jax
import pytest


def pytest_configure(config):
    """The workers of one run share a cache of compiled programs, and leave the user's own alone."""
    if "SEQPPL_CACHE" not in os.environ:
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["SEQPPL_CACHE"] = folder.name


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
