"""Consecutive periods are consecutive steps however their times are written, or else the spelling is refused."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from seqppl.data import as_sequences, read_table, with_future


def stamps(start, step, form, zone=None, periods=70):
    return list(pd.date_range(start, periods=periods, freq=step, tz=zone).strftime(form))


def late(times, seconds):
    return [f"{time}:{seconds[k * k % 7 % len(seconds)]}" for k, time in enumerate(times)]


@pytest.fixture
def read(tmp_path):
    def read(header, times, rows=None, **options):
        lines = [f"{times[row]},{row}" for row in (range(len(times)) if rows is None else rows)]
        (tmp_path / "data.csv").write_text("\n".join([f"{header},y", *lines]))
        return as_sequences(read_table(tmp_path / "data.csv"), **options)

    return read


QUARTERS = pd.period_range("1999Q3", periods=70, freq="Q")
READ = {
    "year.month": ("Date", stamps("2000", "MS", "%Y.%m")),
    "year.quarter": ("date", list(QUARTERS.strftime("%Y.%q"))),
    "year.week": ("date", stamps("2020-10-05", "7D", "%G.%V")),
    "year and quarter": ("period", list(QUARTERS.strftime("%Y%q"))),
    "year-quarter": ("date", list(QUARTERS.strftime("%Y-%q"))),
    "two-digit quarter": ("quarter", list(QUARTERS.strftime("%Y0%q"))),
    "ISO weeks": ("week", stamps("2021-10-04", "7D", "%G%V")),
    "a 53rd week": ("date", stamps("2020-10-05", "7D", "%G%V")),
    "year-week": ("date", stamps("2020-10-05", "7D", "%G-%V")),
    "weeks from Sunday": ("yearweek", stamps("2017-10-01", "7D", "%Y%U")),
    "weeks from 0 and Sunday": ("week", stamps("2018-09-29", "7D", "%Y%U")),
    "weeks from 0": ("week", stamps("2020-10-07", "7D", "%Y%W")),
    "52 weeks every year": ("year,week", [f"{2020 + k // 52},{k % 52 + 1}" for k in range(30, 100)]),
    "day of the year": ("date", stamps("2023-12-01", "D", "%Y%j")),
    "hours": ("date", stamps("2024-01-30", "h", "%Y%m%d%H")),
    "hours to 24": ("date", [int(code) + 1 for code in stamps("2024-01-30", "h", "%Y%m%d%H")]),
    "minutes": ("timestamp", stamps("2024-01-31 20:00", "10min", "%Y%m%d%H%M")),
    "seconds": ("timestamp", stamps("2023-12-31 23:59:30", "s", "%Y%m%d%H%M%S")),
    "spreadsheet days": ("date", [45_292 + k + 2 * (k // 5) for k in range(70)]),
    "spreadsheet hours": ("date", [round(45_292 + k / 24, 5) for k in range(70)]),
    "coded date and time": ("date,time", stamps("2024-01-31 22:00", "10min", "%Y%m%d,%H:%M")),
    "past midnight": ("time", stamps("2024-01-01 22:00", "10min", "%H:%M")),
    "twelve-hour clock": ("time", stamps("2024-01-01 20:00", "15min", "%I:%M %p")),
    "US months": ("date", stamps("2020", "MS", "%m/%d/%Y")),
    "British months": ("date", stamps("2020", "MS", "%d/%m/%Y")),
    "US quarters": ("date", stamps("2000", "QS", "%m/%d/%Y")),
    "date and time": ("date,time", stamps("2024", "h", "%F,%H:%M")),
    "time and date": ("Time,Date", stamps("2024-01-13 22:00", "10min", "%H:%M:%S,%d/%m/%Y")),
    "date and hour": ("date,hour", stamps("2024", "h", "%F,%-H")),
    "five columns": ("year,month,day,hour,minute", stamps("2023-12-31", "30min", "%Y,%m,%d,%H,%M")),
    "year, week": ("Year,Week", stamps("2020-10-05", "7D", "%G,%V")),
    "year, running week": ("year,week", [f"{2020 + k // 40},{k + 1}" for k in range(70)]),
    **{
        f"trading days, {zone}": ("Date", stamps("2024-02-20", "B", "%F %T%z", zone))
        for zone in ["America/New_York", "Asia/Tokyo", "Europe/London", "Australia/Sydney"]
    },
    **{
        f"trading days in UTC, {zone}": (
            "Date",
            list(pd.bdate_range("2024-02-20", periods=70, tz=zone).tz_convert("UTC")),
        )
        for zone in ["America/New_York", "Asia/Tokyo", "Europe/London", "Europe/Berlin"]
    },
    "hours over a clock change": ("Date", stamps("2024-11-02", "h", "%FT%T%z", "America/New_York")),
    "a late logger": ("timestamp", late(stamps("2024", "10min", "%F %H:%M"), ["01", "00", "02"])),
    "a fast late logger": ("time", [f"10:{k // 6:02}:{k % 6}{k * k % 3}" for k in range(70)]),
    "a drifting logger": ("timestamp", stamps("2024", "61300ms", "%F %T")),
    "late Unix seconds": ("timestamp", [1_704_067_200 + 60 * k + k * k % 3 for k in range(70)]),
}


@pytest.mark.parametrize("spelling", READ)
def test_spellings_that_are_read(read, spelling):
    header, times = READ[spelling]
    found = read(header, times)
    assert_array_equal(found.values, np.arange(70))
    assert "+1" not in found.extended(1)[0].index.get_level_values(-1).tolist()
    # Newest first, and a period that is truly skipped is still a gap.
    found = read(header, times, [row for row in range(69, -1, -1) if row != 33])
    assert_array_equal(found.values, np.where(np.arange(70) == 33, np.nan, np.arange(70)))


@pytest.mark.parametrize(
    ("header", "times"),
    [
        ("t", stamps("2000", "MS", "%Y%m")),
        ("date", stamps("2021-06", "MS", "%y%m", periods=15)),
        ("date", stamps("2021-01-05", "D", "%y%m%d")),
        ("date", stamps("2024-05-01", "B", "%y%m%d", periods=30)),
        ("date", stamps("2018", "MS", "%y%m%d")),
        ("date", stamps("2024-01-05", "D", "%m.%d")),
        ("date", stamps("2021-12-07", "B", "%y%m%d", periods=20)),
        ("date", stamps("2022-12-12", "B", "%y%j", periods=40)),
        ("date", stamps("2017-06-25", "D", "%d%m%Y", periods=20)),
        ("date", stamps("2017-03", "MS", "%m%Y")),
        ("time", stamps("2024-01-18 17:00", "10min", "%d%H%M", periods=40)),
        ("time", stamps("2024-01-01 13:00", "5min", "%H%M%S", periods=20)),
        ("date", list(QUARTERS.strftime("%Y0%q"))),
        ("date", [f"{2000 + k // 2}.{k % 2 + 1}" for k in range(20)]),
        ("period", [202001 + k // 13 * 100 + k % 13 for k in range(20)]),
        ("time", stamps("2024-01-01 09:30", "min", "%H%M")),
        ("time", stamps("2024-01-01 09:00", "10min", "%H.%M")),
        ("time", stamps("2024-01-01 09:00", "15s", "%H%M%S")),
        ("time", stamps("2024-01-01 20:00", "h", "%H%M", periods=12)),
        ("time", stamps("2024-01-01 20:00", "h", "%-H", periods=12)),
        ("time", stamps("2024-01-01 00:55", "10s", "%M:%S")),
        ("time", sorted(stamps("2024-01-01 22:00", "10min", "%H:%M", periods=50))),
        ("week", [*range(40, 45), *range(46, 53), *range(1, 9)]),
        ("t", [100 * block + trial for block in (1, 2, 3) for trial in range(1, 41)]),
        ("t", [100 * day + hour for day in (1, 2, 3) for hour in range(9, 18)]),
        ("date", stamps("2020", "MS", "%m/%d/%Y", periods=12)),
    ],
    ids=lambda value: value if isinstance(value, str) else f"{value[0]} to {value[-1]}",
)
def test_other_codes_are_refused_with_the_cause(read, header, times):
    with pytest.raises(ValueError, match=r"like a code|ambiguous"):
        read(header, times)


def test_real_gaps_in_counts_are_filled():
    rng = np.random.default_rng(0)
    for _ in range(150):
        length, step = rng.integers(30, 400), rng.choice([1, 1, 2, 5, 10, 60, 0.1, 0.25])
        kept = rng.random(length) > rng.choice([0, 0.05, 0.2])
        outage = rng.integers(1, length // 2)
        kept[outage : outage + rng.integers(1, length // 2)] = False
        kept[[0, -1]] = True
        times = rng.choice([0, 1, 1871, 45_000, 1_704_067_200]) + step * np.arange(length)
        found = as_sequences(pd.DataFrame({"time": times, "y": 1.0})[kept])
        assert_array_equal(np.isnan(found.values), ~kept)


@pytest.mark.parametrize("unit", ["week", "month"])
def test_the_periods_of_a_study_need_no_year(unit):
    frame = pd.DataFrame({"year": [2020, 2020, 2021, 2021], unit: [0, 4, 8, 12], "y": range(4)})
    assert as_sequences(frame, column="y", time=unit).index.tolist() == [0, 4, 8, 12]


def test_each_subject_has_its_own_night():
    times = ["23:00", "22:00", "00:00", "23:00", "01:00", "01:00"]
    found = as_sequences(pd.DataFrame({"id": list("ababab"), "time": times, "y": range(6)}), id="id")
    assert_array_equal(found.values, [0, 2, 4, 1, 3, np.nan, 5])


@pytest.mark.parametrize(
    ("spelling", "time"),
    [("date and time", "date"), ("date and time", ["time", "date"]), ("year, week", "week"), ("year, week", "year")],
)
def test_a_named_time_takes_its_other_parts(read, spelling, time):
    assert_array_equal(read(*READ[spelling], time=time).values, np.arange(70))


@pytest.mark.parametrize("spelling", ["ISO weeks", "date and hour", "year, week", "trading days, America/New_York"])
def test_future_times_are_read_like_the_past(read, tmp_path, spelling):
    read(*READ[spelling])
    table = read_table(tmp_path / "data.csv").assign(x=range(70))
    past = as_sequences(table[:66], column="y", covariates=["x"])
    assert with_future(past, 2, table[:65:-1], ["x"])[0].covariates.x.tolist() == list(range(68))
