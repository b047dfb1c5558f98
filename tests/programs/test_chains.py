"""Chains of the catalogue's ops, which are drawn with the real reference."""

from contextlib import closing

import pytest

from difftest._data.callfile import read_calls, write_calls
from difftest._data.tasks import PlannedCall, Task, Unit
from difftest._plan.catalogue import Catalogue
from difftest._plan.programs.chains import Chains
from difftest._run import options
from difftest._run.session import Session
from difftest._source.spelling import express
from difftest_backends.torch.adapter import Torch

pytestmark = pytest.mark.slow

CATALOGUE = Catalogue()


class WithoutOpInfo(Session):
    """Importing PyTorch's own samples takes seconds, and most cases have others."""

    def borrow(self, kind, database, op):
        return []


@pytest.fixture(scope="module")
def reference():
    with closing(WithoutOpInfo(options.resolve({"backends": "torch", "cache": False}))) as session:
        session.start()
        yield session


def drawn(reference, count, dtypes=(), seed=1):
    chains = Chains(CATALOGUE, seed, dtypes)
    return list(filter(None, (chains.generated(number, reference) for number in range(count))))


@pytest.fixture(scope="module")
def chains(reference):
    return drawn(reference, 120)


def test_they_spread_over_the_catalogue_and_the_dtypes(chains):
    assert len({step.op for chain in chains for step in chain.steps}) > 90
    assert {chain.args[0].dtype for chain in chains} >= {"uint8", "int16", "bfloat16", "bool", "complex64"}
    assert any(chain.steps[-1].op == "Tensor.copy_" for chain in chains)


def test_a_long_chain_of_integers_returns_every_result_widened(chains):
    long = [chain for chain in chains if len(chain.steps) > 6]
    assert {chain.args[0].shape for chain in long} == {(1,), (37,)}
    for chain in long:
        casts = [chain.steps[ref.number] for ref in chain.returns]
        assert [(cast.op, cast.args[0].number) for cast in casts] == [
            ("Tensor.long", number) for number in range(len(chain.steps) // 2)
        ]


def test_the_reference_runs_them_whole(chains, reference):
    unit = Unit("all#0", tuple(PlannedCall(CATALOGUE.case_of(chain), chain) for chain in chains))
    failed = [
        (chain.id, own.error)
        for chain, own in zip(chains, reference.outputs(unit), strict=True)
        if not own.ok
    ]
    assert failed == []


def test_a_call_file_holds_them(chains, tmp_path):
    write_calls(tmp_path / "calls.jsonl", chains)
    read = read_calls(tmp_path / "calls.jsonl", CATALOGUE.resolve)
    assert [call.content for call in read] == [chain.content for chain in chains]


def test_a_seed_repeats_them_and_dtypes_narrow_them(chains, reference):
    again = drawn(reference, 8)
    assert again == chains[: len(again)] != drawn(reference, 8, seed=2)
    assert {chain.args[0].dtype for chain in drawn(reference, 8, ["int8"])} == {"int8"}


def test_programs_that_share_a_compilation_share_no_names(chains):
    chain = next(chain for chain in chains if all(step.op.startswith("Tensor.") for step in chain.steps))
    step = Task(PlannedCall(CATALOGUE.case_of(chain), chain), "", backend="torch").step
    first, second = (compile(express(step, Torch(), {}, start)[1], "", "exec").co_names for start in (0, 9))
    assert "v0" in first and set(first) & set(second) <= {"abs", "long"}
