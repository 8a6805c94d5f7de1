"""The steps that every fit shares, whatever its objective and its optimiser."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from seqppl.arguments import options_for, require_choice, require_sizes
from seqppl.runtime.isolation import one_blas_thread
from seqppl.runtime.placement import on_host

# Only NUTS can tell when its warm-up has converged.
_FIXED_WARMUP = 1000


class Plan(NamedTuple):
    """How to fit a model whose data has been read."""

    method: str  # the user's, or else the model's default
    methods: Mapping[str, Callable[..., Any]]  # the options of each are its keyword-only arguments
    run: Callable[[np.random.Generator, dict[str, Any]], Any]  # gives the fit, from the method's options

    def carry_out(self, seed: int, sizes: dict[str, Any], options: dict[str, Any]) -> Any:
        """The fit. Sizes that the method does not take are left out, and options that it does not take are refused."""
        require_choice("method", self.method, self.methods)
        if self.method != "nuts" and sizes.get("warmup", 0) is None:
            sizes = sizes | {"warmup": _FIXED_WARMUP}
        stated = {name: size for name, size in sizes.items() if name != "warmup" or size is not None}
        require_sizes(stated | {"seed": seed} | options)
        options = options_for(self.methods[self.method], sizes, options, f"method={self.method!r}")
        with on_host(), one_blas_thread:
            return self.run(np.random.default_rng(seed), options)
