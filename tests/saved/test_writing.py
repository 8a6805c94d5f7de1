"""Saving over a file, without room, and after a process was killed."""

import os
import stat
import subprocess
import sys

import pytest
import support

import seqppl
from seqppl.runtime.replacing import replacing

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions, links and limits")


def write(path, content):
    with replacing(path) as scratch:
        scratch.write_bytes(content)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "fit.nc").write_bytes(b"earlier")
    return tmp_path / "fit.nc"


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_a_file_keeps_its_permissions_and_is_never_more_open_meanwhile(path, mode):
    path.chmod(mode)
    os.utime(path, (1, 1))
    with replacing(path) as scratch:
        assert not stat.S_IMODE(scratch.stat().st_mode) & ~mode
    assert stat.S_IMODE(path.stat().st_mode) == mode and path.stat().st_mtime > 1


def test_a_new_file_is_as_open_as_any_other_and_may_have_a_long_name(path):
    write(path.with_name("n" * 255), b"new")
    assert path.with_name("n" * 255).stat().st_mode == path.stat().st_mode


@pytest.mark.parametrize("content", [b"new", b"longer than the earlier"])
def test_links_are_kept(path, content):
    soft, hard = path.with_name("soft"), path.with_name("hard")
    soft.symlink_to(path.name)
    write(soft, b"through the link")
    assert soft.is_symlink() and path.read_bytes() == b"through the link"
    hard.hardlink_to(path)
    write(hard, content)
    assert path.read_bytes() == content and path.samefile(hard) and len(list(path.parent.iterdir())) == 3


def test_only_an_ordinary_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, message in (("", "is a folder"), ("pipe", "not an ordinary file"), ("no/fit.nc", "does not exist")):
        with pytest.raises(OSError, match=message):
            write(tmp_path / name, b"new")


def test_what_a_killed_process_left_is_cleared_away_and_work_in_progress_is_not(path):
    left, mine = path.with_name(f".fit.nc.{'0' * 32}.tmp"), path.with_name(".fit.nc.notes.tmp")
    with replacing(path) as in_progress:
        for file in (left, mine, in_progress):
            file.write_bytes(b"half")
        write(path, b"meanwhile")
        assert set(path.parent.iterdir()) == {path, mine, in_progress}


WITHOUT_ROOM = """
import gc, resource, sys, seqppl
fit = seqppl.load(sys.argv[1])
for room in (0, 100, 5000, 20_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, -1))
    try:
        fit.save(sys.argv[2])
    except OSError:
        gc.collect()
    assert open(sys.argv[2], "rb").read() == b"earlier"
resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
fit.save(sys.argv[2])
"""


@pytest.mark.slow
def test_a_save_without_room_loses_neither_the_earlier_file_nor_the_fit(path):
    source = support.ROOT / "tests" / "saved" / "format_1.nc"
    # Without -B, the limit would cut short the bytecode of what a save imports, and break later processes.
    done = subprocess.run([sys.executable, "-B", "-c", WITHOUT_ROOM, source, path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert seqppl.load(path).summary().equals(seqppl.load(source).summary())
    assert list(path.parent.iterdir()) == [path]
