"""The pinned PyTorch is not what a new user gets, so a part of the quick tier also runs on the newest."""

import pytest

from difftest._bisect.releases import offered
from difftest._workers.backends import find

pytestmark = pytest.mark.environments
OPS = ("add", "lerp", "matmul", "softmax", "sort", "sum")


def test_a_part_of_the_quick_tier_finds_nothing_new_on_the_newest_release(cli):
    newest = offered(find("torch"))[-1]
    name = f"torch@{newest}"
    find(name).provide(install=True)
    done = cli(
        "run",
        *OPS,
        "--backends",
        f"ms,{name}",
        "--reference",
        name,
        "--shallow",
        "--modes",
        "eager",
        "--out",
        "run",
    )
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    assert cli.json("run/run.json")["backends"][name]["versions"]["torch"].partition("+")[0] == newest
    assert {result["op"] for result in cli.rows("run") if result["verdict"] == "agree"} == {*OPS}
