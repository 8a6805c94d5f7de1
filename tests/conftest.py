import jax
import pytest


@pytest.fixture
def float64():
    """Double precision for one test. Tests that do not ask for it see JAX's own defaults."""
    with jax.enable_x64(True):
        yield
