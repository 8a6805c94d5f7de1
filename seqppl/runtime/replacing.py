"""Writing a file so that a failure leaves any earlier one whole."""

import os
import re
import shutil
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl

# A scratch file is made a moment before it is locked.
_GRACE_SECONDS = 5


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[Path]:
    """An empty file to write, which then takes the target's place. `private` hides a new file from other users.

    A symbolic link is followed. The target keeps its permissions, its owner where that is allowed, and its hard links.
    """
    target = Path(os.path.realpath(path))
    _require_writable(path, target)
    # The name is cut so that the scratch file's is never too long.
    name = target.name[:48]
    remove_abandoned(target.parent, re.escape(name))
    scratch = target.with_name(f".{name}.{uuid.uuid4().hex}.tmp")
    with ExitStack() as stack:
        # Nobody who cannot read the target may open its replacement meanwhile.
        scratch.touch(0o600 if private or target.exists() else 0o666, exist_ok=False)
        stack.callback(scratch.unlink, missing_ok=True)
        with scratch.open("rb+") as held:
            _lock(held.fileno())
            yield scratch
            os.fsync(held.fileno())
            if sys.platform == "win32":
                # There, a file that is open can be neither renamed nor deleted.
                held.close()
            _take_the_place_of(target, scratch)


def _require_writable(path: Path, target: Path) -> None:
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: the folder {target.parent} does not exist.")
    if target.is_dir():
        raise IsADirectoryError(f"Cannot save to {path}: it is a folder. Give the name of a file in it.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot save to {path}: it is not an ordinary file.")
    # Renaming would get round the file's own protection.
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(f"Cannot save to {path}: it is read-only.")


def _lock(descriptor: int) -> bool:
    """Whether this opening of a file now holds its lock, which ends with the process."""
    if sys.platform == "win32":
        return True
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def remove_abandoned(folder: Path, names: str) -> None:
    """Delete the scratch files that a killed process left, for targets whose names match the regular expression."""
    with suppress(OSError):
        for scratch in folder.glob(".*.tmp"):
            with suppress(OSError):
                if re.fullmatch(rf"\.{names}\.[0-9a-f]{{32}}\.tmp", scratch.name) and _is_abandoned(scratch):
                    scratch.unlink()


def _is_abandoned(scratch: Path) -> bool:
    status = scratch.stat()
    if not scratch.is_file() or (not status.st_size and time.time() - status.st_mtime < _GRACE_SECONDS):
        return False
    with scratch.open("rb") as file:
        return _lock(file.fileno())


def _take_the_place_of(target: Path, scratch: Path) -> None:
    with suppress(FileNotFoundError):
        status = target.stat()
        if status.st_nlink > 1:
            return _overwrite(target, scratch)
        if hasattr(os, "chown"):
            for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
                with suppress(OSError):
                    os.chown(scratch, owner, group)
        # This takes access control lists along too, and the times, which are then set to now.
        with suppress(PermissionError):
            shutil.copystat(target, scratch)
            os.utime(scratch)
    scratch.replace(target)


def _overwrite(target: Path, scratch: Path) -> None:
    """A file with several names must be written in place. It grows first, so a lack of room still leaves it whole."""
    size, earlier = scratch.stat().st_size, target.stat().st_size
    with scratch.open("rb") as source, target.open("rb+", buffering=0) as file:
        try:
            file.seek(earlier)
            while file.tell() < size:
                file.write(bytes(min(size - file.tell(), 2**20)))
            os.fsync(file.fileno())
        except OSError:
            file.truncate(earlier)
            raise
        with target.open("rb+") as whole:
            shutil.copyfileobj(source, whole)
            whole.truncate()
        os.fsync(file.fileno())
