import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from difftest._execute.disk_cache import DiskCache

WRITER = """\
import itertools, sys
from pathlib import Path
from difftest._execute import disk_cache
disk_cache._WAIT_SECONDS = 120  # On a busy machine, the other writer may hold the lock for seconds.
cache = disk_cache.DiskCache(Path(sys.argv[1]), 10**9)
for number in itertools.islice(itertools.count(), int(sys.argv[3])):
    cache.put((sys.argv[2].encode(), b"%d" % number, (number, "x" * 50_000)))
    if number == 100: print("written", flush=True)
cache.close()
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "outcomes"


def opened(path, size=10**9):
    return closing(DiskCache(path, size))


def writer(path, subject, count):
    return subprocess.Popen([sys.executable, "-c", WRITER, path, subject, str(count)], stdout=subprocess.PIPE)


def test_a_value_outlasts_its_run_unless_its_subject_is_banned(path):
    with opened(path) as cache:
        for subject in (b"kept", b"early", b"late"):
            cache.put((subject, b"key", subject))
        cache.ban(b"early")
        cache.put((b"early", b"key", 1))
    with opened(path) as cache:
        assert cache.get(b"late", b"key") == b"late"
        cache.ban(b"late")
        assert cache.get(b"late", b"key") is None
    with opened(path) as cache:
        assert [cache.get(name, b"key") for name in (b"kept", b"early", b"late")] == [b"kept", None, None]


def test_a_ban_holds_for_the_other_processes_of_its_run_and_not_for_a_later_run(path):
    with opened(path) as job, opened(path) as other_job:
        job.ban(b"a")
        other_job.put((b"a", b"", 1), (b"b", b"", 2))
    with opened(path) as cache:
        assert (cache.get(b"a", b""), cache.get(b"b", b"")) == (None, 2)
        cache.put((b"a", b"", 1))
    with opened(path) as cache:
        assert cache.get(b"a", b"") == 1


def test_a_value_is_a_miss_for_the_runs_that_began_before_it_was_written(path):
    with opened(path) as cache, opened(path) as other:
        cache.put((b"", b"a", 1))
        assert (cache.get(b"", b"a"), other.get(b"", b"a")) == (None, None)


def test_only_its_owner_can_enter_the_folder(path):
    with opened(path) as cache:
        cache.put((b"", b"a", 1))
    assert path.stat().st_mode & 0o077 == 0


def test_the_oldest_values_make_room(path):
    for start in range(0, 400, 100):
        with opened(path, 10**6) as cache:
            for number in range(start, start + 100):
                cache.put((b"", b"%d" % number, os.urandom(10_000)))
        assert sum(file.stat().st_size for file in path.iterdir()) <= 10**6
    with opened(path) as cache:
        assert (cache.get(b"", b"0"), len(cache.get(b"", b"399"))) == (None, 10_000)


def test_a_damaged_value_is_a_miss(path):
    with opened(path) as cache:
        cache.put((b"", b"a", "right"))
        cache.put((b"", b"b", "other"))
    with closing(sqlite3.connect(path / "cache.db")) as database, database:
        database.execute("UPDATE Cache SET value = (SELECT value FROM Cache WHERE key = ?)", (b"b",))
    with opened(path) as cache:
        assert (cache.get(b"", b"a"), cache.get(b"", b"b")) == (None, "other")


def test_a_value_that_cannot_be_unpickled_is_a_miss(path):
    with opened(path) as cache:
        cache.put((b"", b"a", "right"))
    with closing(sqlite3.connect(path / "cache.db")) as database, database:
        database.execute("UPDATE Cache SET value = substr(value, 1, 9)")
    with opened(path) as cache:
        assert cache.get(b"", b"a") is None


@pytest.mark.parametrize("damage", [lambda _: b"no database" * 500, lambda content: content[:5000]])
def test_a_damaged_file_is_a_miss_and_is_made_anew(path, damage):
    with opened(path) as cache:
        cache.put((b"", b"a", "x" * 100_000))
    (path / "cache.db").write_bytes(damage((path / "cache.db").read_bytes()))
    with opened(path) as cache:
        assert cache.get(b"", b"a") is None
    with opened(path) as cache:
        cache.put((b"", b"a", 1))
    with opened(path) as cache:
        assert cache.get(b"", b"a") == 1


def test_a_folder_that_cannot_be_made_costs_only_misses(path):
    path.write_text("")
    with opened(path) as cache:
        cache.put((b"", b"a", 1))
        assert cache.get(b"", b"a") is None


def test_it_survives_a_kill_and_two_runs_at_once(path):
    with writer(path, "killed", 10**6) as killed:
        killed.stdout.readline()
        killed.send_signal(signal.SIGKILL)
    with writer(path, "first", 300) as first, writer(path, "second", 300) as second:
        assert (first.wait(), second.wait()) == (0, 0)
    with opened(path) as cache:
        assert cache.get(b"killed", b"0")[0] == 0
        assert [cache.get(name, b"299")[0] for name in (b"first", b"second")] == [299, 299]
