"""Small classic data sets, credited in data/builtin/NOTICE.txt, and a simulated clinical panel."""

from importlib.resources import files

import numpy as np
import pandas as pd

from seqppl.arguments import require_whole
from seqppl.data.limits import require_within_row_limit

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


def simulate_visits(patients: int = 300, seed: int = 0) -> pd.DataFrame:
    """Patients who start well, and are seen about once a year for 5 to 10 years, or until their timed death.

    The yearly rates are 0.3 from well to ill, which is halved if `treated`; 0.2 back; and 0.03 and 0.25 from well and
    from ill to dead. Beside the true `state`, `reading` mistakes well and ill one time in ten, and `marker` is normal
    with sd 1 and mean 0 if well or 2.5 if ill.

    Example:
        >>> import seqppl
        >>> list(seqppl.datasets.simulate_visits(10))
        ['id', 'years', 'treated', 'state', 'reading', 'marker']
    """
    require_within_row_limit(10 * require_whole("patients", patients, minimum=1), "That many would have about")
    rng, rows = np.random.default_rng(require_whole("seed", seed, minimum=0)), []
    for patient in range(1, patients + 1):
        treated, end = patient % 2, rng.uniform(5, 10)
        rates = np.array([[0, 0.3 / (1 + treated), 0.03], [0.2, 0, 0.25]])
        state, now, visit = 0, 0.0, 0.0
        while state < 2 and now < end:
            now += rng.exponential(1 / rates[state].sum())
            while visit < min(now, end):
                rows.append((patient, visit, treated, state))
                visit += rng.gamma(4, 0.25)
            state = rng.choice(3, p=rates[state] / rates[state].sum())
        rows += [(patient, now, treated, 2)] * bool(now < end)
    table = pd.DataFrame(rows, columns=["id", "years", "treated", "state"])
    states, labels = table["state"].to_numpy(), np.array(["well", "ill", "dead"])
    readings = np.where((states < 2) & (rng.random(len(table)) < 0.1), 1 - states, states)
    marker = np.where(states < 2, rng.normal(2.5 * states), np.nan)
    return table.assign(state=labels[states], reading=labels[readings], marker=marker)
