"""Repair of what a lazy import of NumPyro leaves undone.

ArviZ 1 registers NumPyro to load on first use. If that use is the import of a subpackage, Python builds the subpackage
twice, and the second copy lacks its submodules as attributes. `numpyro.factor`, and so SVI and MCMC, then fail.
"""

import sys


def attach_submodules(package: str) -> None:
    """Make each loaded submodule an attribute of its parent, as an ordinary import does."""
    for name in [name for name in sys.modules if name.startswith(f"{package}.")]:
        parent, _, child = name.rpartition(".")
        vars(sys.modules[parent]).setdefault(child, sys.modules[name])
