"""Each file of a run or a recording is damaged in turn, and no command may then pass."""

import contextlib
import random
import shutil

import pytest
import typer

from conftest import PLANTED, ROUGH
from difftest._cli.main import app
from difftest._data.errors import IncompleteError, UsageError
from difftest._workers import backends


def damaged(content, rng):
    """The file in each state that a full disk, a broken copy or a slip of the hand may leave it in. None is no file."""
    lines = content.splitlines(keepends=True)

    def below(count):
        # `randrange` draws more or fewer bits by the count, so one longer path in a file would move all later damage.
        return int(rng.random() * count)

    def somewhere():
        """A line's number and a place in that line. Only the lines with a path or a time vary from run to run."""
        line = below(len(lines))
        return line, sum(map(len, lines[:line])) + below(len(lines[line]))

    yield from (None, b"", content[: somewhere()[1]] if lines else b"")
    for _ in range(2 if lines else 0):
        line, place = somewhere()
        yield b"".join(lines[:line])
        yield b"".join(lines[:line] + lines[line + 1 :])
        yield content[:place] + bytes([content[place] ^ 1 << below(8)]) + content[place + 1 :]


@pytest.fixture
def status(with_a_run, monkeypatch):
    """Gives a command's exit status. It runs in this process, for there are hundreds. Any other exception fails the test."""

    def status_of(*arguments):
        with contextlib.suppress(UsageError, IncompleteError):
            return typer.main.get_command(app).main(arguments, standalone_mode=False) or 0
        return 2

    monkeypatch.chdir(with_a_run.folder)
    monkeypatch.syspath_prepend(PLANTED)
    backends.entry_points.cache_clear()
    yield status_of
    backends.entry_points.cache_clear()


def each_damage(folder, copy):
    rng = random.Random(16)
    for path in sorted(each.relative_to(folder) for each in folder.rglob("*") if each.is_file()):
        for content in damaged((folder / path).read_bytes(), rng):
            shutil.rmtree(copy, ignore_errors=True)
            shutil.copytree(folder, copy)
            (copy / path).unlink() if content is None else (copy / path).write_bytes(content)
            yield path, content


@pytest.mark.slow
def test_no_damage_to_a_run_makes_it_pass(with_a_run, status, monkeypatch):
    with monkeypatch.context() as mended:
        mended.setenv("PLANTED_MENDED", "1")
        assert status("run", "calls.jsonl", *ROUGH, "--out", "good") == 0
    reading = [("diff", "good", "copy"), ("merge", "copy", "--out", "merged")]
    running = [
        ("run", "--failed", "--no-triage", "--out", "copy"),
        ("run", "--resume", "--no-triage", "--out", "copy"),
    ]
    for number, damage in enumerate(each_damage(with_a_run.folder / "run", with_a_run.folder / "copy")):
        assert 0 not in [status(*command) for command in reading], damage
        if status("report", "copy", "--markdown", "summary.md") == 0:
            assert "Nothing new" not in (with_a_run.folder / "summary.md").read_text(), damage
        # A run takes a second, so it gets only the files that it reads, and each of their states goes to one sort.
        if len(damage[0].parts) == 1 and damage[0].name != "causes.json":
            is_for_failed = damage[0].name == "found.jsonl" or (
                number % 2 and damage[0].name != "progress.jsonl"
            )
            assert status(*running[not is_for_failed]) != 0, damage


def test_no_damage_to_a_recording_makes_it_pass(with_a_run, status):
    assert status("record", "calls.jsonl", "--backends", "rough", "--out", "rec") == 0
    judging = ("--backends", "plain", "--no-known", "--no-triage", "--out", "judged")
    assert status("run", "--against", "rec", *judging) == 1
    for damage in each_damage(with_a_run.folder / "rec", with_a_run.folder / "copy"):
        assert status("run", "--against", "copy", *judging) != 0, damage
