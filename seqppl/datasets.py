"""Small classic data sets. Their sources are credited in data/builtin/NOTICE.txt."""

from importlib.resources import files

import pandas as pd

NAMES = ("gnp", "nile", "sunspots")


def load(name: str) -> pd.DataFrame:
    """A built-in data set: one column, indexed by time.

    - "gnp": Hamilton's quarterly `growth` of US real GNP in percent, 1951Q2 to 1984Q4.
    - "nile": the yearly `volume` of the Nile at Aswan in 10^8 cubic metres, 1871 to 1970.
    - "sunspots": the yearly number of `sunspots`, 1700 to 2008.

    Example:
        >>> import seqppl
        >>> nile = seqppl.datasets.load("nile")
        >>> nile.shape, nile.index.name, list(nile.columns)
        ((100, 1), 'year', ['volume'])
    """
    if name not in NAMES:
        raise ValueError(f"Unknown data set {name!r}. The built-in ones are {', '.join(NAMES)}.")
    with (files("seqppl.data") / "builtin" / f"{name}.csv").open("rb") as file:
        frame = pd.read_csv(file, index_col=0)
    if frame.index.name == "quarter":
        frame.index = pd.PeriodIndex(frame.index, freq="Q")
    return frame
