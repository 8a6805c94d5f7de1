"""The file from which a calibration resumes: JSON lines, first the settings and then one for each replication."""

import json
from pathlib import Path
from typing import Any

Record = dict[str, Any]
MAX_BYTES = 2**28


def append(path: Path, record: Record) -> None:
    with path.open("a") as file:
        file.write(json.dumps(record) + "\n")


def resume(path: Path, settings: Record, names: list[str]) -> list[Record]:
    """The replications already made with these settings, which rank these quantities. A new file is begun."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        path.parent.mkdir(parents=True, exist_ok=True)
        append(path, settings)
    foreign = ValueError(f"{path} is not the record of a calibration. Give store= another path.")
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise foreign
    *lines, unfinished = path.read_bytes().split(b"\n")
    try:
        stored, *records = (json.loads(line) for line in lines if line.strip())
    except (ValueError, RecursionError):
        raise foreign from None
    if not isinstance(stored, dict) or "simulations" not in stored:
        raise foreign
    if differing := [name for name in stored | settings if stored.get(name) != settings.get(name)]:
        raise ValueError(f"{path} holds a run that differs in: {', '.join(differing)}. Give store= another path.")
    for number, record in enumerate(records):
        if not _is_sound(record, names, settings["ranked"]):
            raise ValueError(f"Replication {number} in {path} is damaged. Delete its line and all later ones.")
    if unfinished:
        # A run was stopped as it wrote.
        with path.open("r+b") as file:
            file.truncate(path.stat().st_size - len(unfinished))
    return records


def _is_sound(record: Any, names: list[str], ranked: int) -> bool:
    match record:
        case {"error": str(), **rest}:
            return not rest
        case {"ranks": dict(ranks), "problems": list(), **rest}:
            within = all(type(rank) is int and 0 <= rank <= ranked for rank in ranks.values())
            return within and list(ranks) == names and not rest
    return False
