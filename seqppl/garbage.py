"""Fewer searches for reference cycles among the objects that imports and tracing make."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collection_paused() -> Iterator[None]:
    """For importing and tracing, which make many objects that last. Searching those over and over frees nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def age_everything() -> None:
    """Move all objects to the oldest generation, which they would otherwise reach by being searched twice."""
    # Nothing stays frozen, since a frozen file would never be flushed. What a user has frozen must not thaw.
    if not gc.get_freeze_count():
        gc.freeze()
        gc.unfreeze()
