"""One function, compiled for one kind of call."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
from numpyro.distributions import distribution

from seqppl.kernels.parallel_scan import forced_block
from seqppl.runtime import cache
from seqppl.runtime.isolation import tracing
from seqppl.runtime.placement import device_for
from seqppl.runtime.portable import portable, restored

OPTIONS = {
    # Chains have a core each. One thread also fixes the order of sums, and so the draws. JAX 0.10 ignores it.
    "xla_cpu_multi_thread_eigen": False,
}


class Settings(NamedTuple):
    """The global state that tracing reads."""

    jax_options: tuple[tuple[str, Any], ...]
    forced_block: int | None
    validation: bool | None  # NumPyro's; None if it no longer keeps that where it did

    @classmethod
    def current(cls) -> "Settings":
        options = jax.config.values
        # The arguments decide the device.
        options.pop("jax_default_device", None)
        return cls(tuple(options.items()), forced_block.value, getattr(distribution, "_VALIDATION_ENABLED", None))


class Call(NamedTuple):
    """All that decides what a call compiles to."""

    function: Callable[..., Any]
    structure: Any
    types: tuple[Any, ...]
    static: tuple[tuple[str, Any], ...]
    settings: Settings
    shared_device: Any  # one of the devices that the arguments are spread over, if they are
    effort: int | None = None  # LLVM's level of optimisation on the CPU, if it is to be below the usual one

    def jitted(self, flat: Callable[..., Any], device: Any) -> Any:
        flat.__name__ = self.function.__name__
        lowered_already = dict(self.settings.jax_options).get("jax_disable_most_optimizations")
        if self.effort is None or lowered_already or device.platform != "cpu":
            return jax.jit(flat, compiler_options=OPTIONS)
        return jax.jit(flat, compiler_options=OPTIONS | {"xla_backend_optimization_level": self.effort})


class Executable:
    """A function of the call's leaves, on one device. It is compiled or read in the background, and waits if called."""

    def __init__(self, call: Call) -> None:
        self._call = call
        skeleton = call.structure.unflatten(range(len(call.types)))
        self._device = device_for(skeleton)
        self._structure: Any
        self._order, self._structure = jax.tree.flatten(portable(skeleton))
        self._types = [call.types[leaf] for leaf in self._order]
        self._place = None
        if self._device.platform == "cpu" and call.settings.validation is not None:
            name = call.function.__module__, call.function.__qualname__
            options = repr(sorted(call.settings.jax_options)), *call.settings[1:], call.effort
            self._place = cache.place_of(
                name, (self._structure, repr(self._types), call.static, options, self._device.id)
            )
        stored = cache.read(self._place) if self._place else None
        # A program from the disk is on trial until it has run once.
        self._on_trial = stored is not None
        self._pending = self._compile() if stored is None else _in_background(cache.load, stored, self._device)

    def _compile(self) -> Future:
        call, structure = self._call, self._structure
        # A program that failed its trial may be compiled in another thread, which has settings of its own.
        place = self._place if call.settings == Settings.current() else None

        def flat(*leaves: Any) -> Any:
            return portable(call.function(*restored(structure.unflatten(leaves)), **dict(call.static)))

        def finish(lowered: Any) -> Any:
            program = lowered.compile()
            if place:
                cache.store(place, program)
            return program

        shapes = [jax.ShapeDtypeStruct(kind.shape, kind.dtype, weak_type=kind.weak_type) for kind in self._types]
        with tracing(), jax.default_device(self._device):
            return _in_background(finish, call.jitted(flat, self._device).lower(*shapes))

    def _holds(self, leaf: Any) -> bool:
        return isinstance(leaf, jax.Array) and leaf.device == self._device

    def put(self, leaves: list[Any]) -> list[Any]:
        # Even for an array that is there already, a transfer takes as long as a small model's gradient.
        return [leaf if self._holds(leaf) else jax.device_put(leaf, self._device) for leaf in leaves]

    def _local(self, leaf: Any) -> Any:
        elsewhere = isinstance(leaf, jax.Array) and not self._holds(leaf)
        return jax.device_put(leaf, self._device) if elsewhere else leaf

    def __call__(self, *leaves: Any) -> Any:
        arguments = [self._local(leaves[leaf]) for leaf in self._order]
        if self._on_trial:
            pending = self._pending
            try:
                result = restored(jax.block_until_ready(pending.result()(*arguments)))
            except Exception:
                with tracing():
                    if self._pending is pending:
                        self._pending = self._compile()
            else:
                self._on_trial = False
                return result
        return restored(self._pending.result()(*arguments))


class SharedExecutable:
    """The same for arguments that lie on several devices. Where they lie decides the program too, which JAX knows."""

    def __init__(self, call: Call) -> None:
        def flat(*leaves: Any) -> Any:
            return call.function(*call.structure.unflatten(leaves), **dict(call.static))

        self._device, self._jitted = call.shared_device, call.jitted(flat, call.shared_device)

    def put(self, leaves: list[Any]) -> list[Any]:
        return leaves

    def __call__(self, *leaves: Any) -> Any:
        with tracing(), jax.default_device(self._device):
            return self._jitted(*leaves)


def _in_background(work: Callable[..., Any], *arguments: Any) -> Future:
    def run(x64: bool) -> Any:
        with jax.enable_x64(x64):
            return work(*arguments)

    worker = ThreadPoolExecutor(1)
    pending = worker.submit(run, jax.enable_x64.value)
    worker.shutdown(wait=False)
    return pending
