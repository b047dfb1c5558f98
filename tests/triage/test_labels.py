"""A finding needs earlier calls only if it shows after them every time."""

import pytest

KERNEL = """\
from pathlib import Path

previous = None

def double(x):
    \"""It is wrong for a 2 that follows a 1, except on one such occasion, counted over all processes.\"""
    global previous
    follows, previous = (previous, x[0]) == (1, 2), x[0]
    if follows:
        with Path(__file__).with_name("occasions").open("ab") as file:
            file.write(b".")
            if file.tell() != {right_on}:
                return x * 3
    return x * 2
"""
CASE = """\
from difftest import Case, array
from difftest.families import sample

samples = sample(array([1.0]), id="one") + sample(array([2.0]), id="two")
twice = Case("twice", samples, params="x", plain="x * 2", rough="kernel.double(x)", grad=False)
"""


# The run is the first occasion, and the next three are the least that triage could be content with.
@pytest.mark.parametrize(("right_on", "label"), [(0, "needs earlier calls"), (5, "unstable")])
def test_the_label_is_confirmed_by_repeating(cli, right_on, label):
    cli.write({"kernel.py": KERNEL.format(right_on=right_on), "twice.py": CASE})
    ended = cli.planted("run", "twice.py", "--backends", "plain,rough", "--checks", "output", "--out", "run")
    assert ended.returncode == 1, ended.stdout + ended.stderr
    assert cli.finding(op="twice")["label"] == label
