from dataclasses import replace

import pytest

from difftest._data.calls import Call
from difftest._data.case import Case, case_for
from difftest._data.options import Options
from difftest._plan.catalogue import Catalogue
from difftest._plan.frameworks import NoFrameworks
from difftest._run.scope import selection_for


def items(*selection, **options):
    plan = selection_for(Options(selection=selection, **options))
    return [item for unit in plan.units(NoFrameworks()) for item in unit.calls]


def calls(*selection, **options):
    return [item.call for item in items(*selection, **options) if item.call.op == "lerp"]


def test_the_same_seed_gives_the_same_calls_whatever_else_is_selected():
    alone = calls("lerp")
    assert calls("tanh", "linalg.*", "LERP") == alone != calls("lerp", seed=1)
    assert calls("lerp", dtypes=("float16",)) == [call for call in alone if call.dtype == "float16"]


@pytest.mark.parametrize("selection", [("lerp",), ("log*",), ("a*", "lerp")])
def test_shards_hold_every_call_once(selection):
    def names(**options):
        return [(item.case.name, item.call.id) for item in items(*selection, **options)]

    shards = [names(shard=f"{index}/3") for index in (1, 2, 3)]
    assert all(shards)
    assert sorted(name for shard in shards for name in shard) == sorted(set(names()))


def test_only_a_cases_samples_are_thinned_and_not_when_thorough(tmp_path):
    from difftest._data.callfile import write_calls

    assert not all(item.compiled for item in items("lerp"))
    assert all(item.compiled for item in items("lerp", thorough=True))
    write_calls(tmp_path / "calls.jsonl", [replace(call, meta=None) for call in calls("lerp")])
    from_file = items(str(tmp_path / "calls.jsonl"))
    assert [item.call.digest for item in from_file] == [call.digest for call in calls("lerp")]
    assert all(item.compiled and item.captured for item in from_file)


def test_a_case_that_declares_no_sharing_gets_that_of_its_op():
    never_random = Case("nn.functional.dropout:mine", random=lambda *_: False)
    catalogue = Catalogue([never_random, Case("flatten:mine", sharing="optional")])
    assert case_for(never_random, Call("a", never_random.op)).sharing == "optional"
    found = [catalogue.case_of(Call("a", op)).sharing for op in ("reshape", "flatten:mine", "add")]
    assert found == ["unspecified", "optional", ""]
