"""Why a module is wrong."""

import pytest

from difftest._data.options import Options
from difftest._models.faults import Fault
from difftest._models.reasons import differing_defaults, differing_settings, known_causes
from difftest._models.worker.records import Module, ModuleCall
from difftest._run.scope import rules_for


def fault_calling(*ops, kind="precision"):
    return Fault(
        "block",
        "forward",
        None,
        ModuleCall("block#1", "block", None, "", (), {}, {}, ops=ops),
        "differ",
        kind,
        "off",
    )


@pytest.mark.parametrize(
    ("own", "right"), [((2, 2), 2), ((1, 3), (3,)), ((1, 1, 2, 2), (1, 2)), (1 - 0.9, 0.1), ("SAME", "same")]
)
def test_one_setting_in_two_forms_is_no_difference(own, right):
    assert (
        list(differing_settings(Module("A", settings={"s": own}), Module("A", settings={"s": right}))) == []
    )


def test_a_function_with_another_default_is_named():
    assert list(differing_defaults(fault_calling("add", "leaky_relu"))) == [
        "it calls leaky_relu, whose default differs: PyTorch's is negative_slope=0.01"
    ]


def test_a_known_difference_counts_only_if_it_is_of_that_kind_on_ordinary_inputs():
    rules = [rule for rule in rules_for(Options()) if rule.allows("backend", "ms")]
    [told] = set(known_causes(fault_calling("tanh", "relu"), "Block", rules, "eager"))
    assert told.startswith("it may be a known difference in tanh")
    assert list(known_causes(fault_calling("relu", kind="nonfinite"), "Block", rules, "eager")) == []
