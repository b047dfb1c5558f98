"""A seeded part of `scripts/benchmark.py slips`, and the generator of its ports."""

import ast

import pytest

from slips import report
from slips.mutations import OPERATORS, mutants_of
from slips.rewrites import rewrites_of
from slips.sources import MODELS, sources_of
from slips.trials import jobs_for, trials

PORT = """
class Net(nn.Cell):
    def __init__(self):
        self.mlp = nn.SequentialCell(nn.Dense(4, 4), nn.GELU(approximate=False))

    def construct(self, x):
        return x + self.mlp(x)
"""


def test_a_mutant_knows_its_site():
    mutants = {mutant.change: mutant for mutant in mutants_of(PORT)}
    default = mutants["line 4: nn.GELU(approximate=False) -> nn.GELU()"]
    assert (default.operator, default.function, default.layer) == ("default left out", "__init__", "mlp.1")
    residual = mutants["line 7: x + self.mlp(x) -> self.mlp(x)"]
    assert (residual.operator, residual.function, residual.layer) == ("term dropped", "construct", "")
    assert residual.source.endswith("return self.mlp(x)\n")


def test_every_operator_and_rewrite_fits_some_port():
    ports = {model: ast.unparse(ast.parse(sources_of(model, "float32")[1])) + "\n" for model in MODELS}
    assert {mutant.operator for port in ports.values() for mutant in mutants_of(port)} == OPERATORS
    fitting = {
        name
        for model, port in ports.items()
        for name, change in rewrites_of(model).items()
        if change(port) != port
    }
    assert fitting == {name for model in MODELS for name in rewrites_of(model)}


@pytest.mark.slow
def test_slips_are_caught_and_located_and_right_ports_pass():
    results = list(trials(jobs_for(["vit"], ["float32"], share=0.2, seeds=1)))
    assert {trial.sort for trial in results} >= {
        "right",
        "rewrite",
        "slip",
        "slip beside a rewrite",
        "it raises",
    }
    assert sum(map(report.is_slip, results)) >= 10
    assert [report.described(trial) for trial in results if report.is_wrongly_judged(trial)] == []
