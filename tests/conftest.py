import json
import subprocess
import sys
from pathlib import Path

import pytest

COMMAND = str(Path(sys.executable).with_name("difftest"))


class Command:
    """The real `difftest` command, run in a folder of its own."""

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, *arguments, **keywords):
        words = [COMMAND, *map(str, arguments)]
        return subprocess.run(words, cwd=self.folder, capture_output=True, text=True, timeout=900, **keywords)

    def write_calls(self, calls, name="calls.jsonl"):
        (self.folder / name).write_text("".join(json.dumps(call) + "\n" for call in calls))
        return name

    def rows(self, run="run"):
        return [json.loads(line) for line in (self.folder / run / "results.jsonl").read_text().splitlines()]

    def verdicts(self, run="run"):
        fields = ("op", "sample", "backend", "spelling", "device", "mode", "check", "verdict", "kind")
        return sorted(tuple(row[field] or "" for field in fields) for row in self.rows(run))

    def json(self, path):
        return json.loads((self.folder / path).read_text())


@pytest.fixture
def cli(tmp_path):
    return Command(tmp_path)


@pytest.fixture(scope="module")
def shared_cli(tmp_path_factory):
    """For tests that share one run."""
    return Command(tmp_path_factory.mktemp("shared"))
