"""Which device does a piece of work: the CPU, unless a GPU is known to be faster or the user names a device.

JAX prefers any GPU that it sees. But a step of a short loop costs a GPU a kernel launch, so a small fit takes
minutes there and seconds on the CPU. docs/scale.md has the measurements behind the rule.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import jax

GPU_MIN_STEPS = 100_000
# Only here did a GPU win by more than the number of chains, which the CPU runs side by side.
GPU_STATES = (4,)


def _local_devices(platform: str) -> list[Any]:
    with suppress(RuntimeError):
        return jax.local_devices(backend=platform)
    return []


def host_device() -> Any:
    """The CPU, unless JAX was started without it."""
    return (_local_devices("cpu") or jax.local_devices())[0]


@contextmanager
def on_host() -> Iterator[None]:
    """The setting of all that seqppl asks of JAX: float64, with arrays and small operations on the CPU."""
    with jax.enable_x64(True), jax.default_device(host_device()):
        yield


@jax.tree_util.register_static
@dataclass(frozen=True)
class Placement:
    """Among the arguments of a compiled function, it says where to run. Unlike a device, it can be pickled."""

    platform: str
    id: int
    by_user: bool = False

    @classmethod
    def on(cls, device: Any, *, by_user: bool = False) -> "Placement":
        return cls(device.platform, device.id, by_user)


def by_work(steps: int, hidden_markov_states: Callable[[], int | None]) -> Placement | None:
    """The GPU, for the only work at which it has been seen to win; else None, which stands for the CPU."""
    gpus = _local_devices("gpu") if steps >= GPU_MIN_STEPS else []
    return Placement.on(gpus[0]) if gpus and hidden_markov_states() in GPU_STATES else None


def device_for(arguments: Any) -> Any:
    """Where the arguments ask to be worked on. A fit that was pickled elsewhere may name a device that is not here."""
    for node in jax.tree.leaves(arguments, is_leaf=lambda node: isinstance(node, Placement)):
        if isinstance(node, Placement):
            for device in _local_devices(node.platform):
                if device.id == node.id:
                    return device
    return host_device()
