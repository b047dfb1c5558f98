from dataclasses import replace
from math import inf

import numpy as np
import pytest

from difftest import array
from difftest.families import (
    ALL_DTYPES,
    EDGES,
    FLOAT_DTYPES,
    Context,
    along_axes,
    binary,
    broadcasting,
    draw,
    edges,
    elementwise,
    function,
    matrix,
    reduction,
    sample,
    square_matrices,
    tensors,
    unary,
    with_arguments,
    with_scalar,
)

CONTEXT = Context("case", "op", seed=0, thorough=False, borrow=lambda *_: [])
FAMILIES = {
    "unary": elementwise((0, inf), poles=[1]),
    "binary": broadcasting(2),
    "ternary": broadcasting(3),
    "axes": along_axes(whole=True, keepdim=True, several=True),
    "matrices": square_matrices("positive"),
    "edges": edges(tensors((2, 3), (2, 3))),
}
each_family = pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)


def calls(samples, **changes):
    return [call for family in samples for call in family(replace(CONTEXT, **changes))]


def numbers(found, operand=0):
    return np.concatenate([call.arrays[operand].values.ravel() for call in found])


def with_edge(samples, edge, dtype="float32"):
    return [call for call in calls(samples) if (call.edge, call.dtype) == (edge, dtype)]


@each_family
def test_samples_depend_on_the_seed_and_the_case_alone(family):
    assert calls(family) == calls(family)
    assert calls(family) != calls(family, seed=1)
    assert calls(family) != calls(family, name="another")


@each_family
def test_a_thorough_run_keeps_every_sample(family):
    thorough = calls(family, thorough=True)
    assert all(call in thorough for call in calls(family))


@each_family
def test_every_dtype_has_an_ordinary_sample_and_ids_are_distinct(family):
    made = calls(family)
    assert {call.dtype for call in made if not call.edge} == set(ALL_DTYPES)
    assert len({(call.id, call.dtype) for call in made}) == len(made) <= 80
    assert {call.edge for call in made} <= {"", *EDGES}


def test_fewer_dtypes_leave_the_other_samples_as_they_were():
    everything = calls(broadcasting(2))
    few = calls(broadcasting(2, dtypes=["float32", "int64"]))
    assert {operand.dtype for call in few for operand in call.arrays} == {"float32", "int64"}
    assert all(call in everything for call in few)


def test_a_binary_op_gets_every_kind_of_edge():
    assert {call.edge for call in calls(binary("f", domains=((0, inf), (-inf, inf))).samples)} == {"", *EDGES}


@pytest.mark.parametrize("operand", range(3))
def test_each_operand_holds_each_special_value_at_both_ends(operand):
    [nans] = [call for call in calls(broadcasting(3)) if call.id == f"nan-{operand}"]
    assert [np.isnan(given.values).any() for given in nans.arrays] == [n == operand for n in range(3)]
    assert np.isnan(nans.arrays[operand].values[[0, -1]]).all()
    assert {inf, -inf} <= set(numbers(with_edge(broadcasting(3), "inf"), operand))
    zeros = numbers(with_edge(broadcasting(3), "zero"), operand)
    assert set(np.signbit(zeros[zeros == 0])) == {True, False}


@pytest.mark.parametrize("domain", [(-1, 1), (0, 1), (1, inf), (-inf, -2), (100, 200)])
@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_ordinary_values_lie_inside_the_domain(domain, dtype):
    for seed in range(20):
        values = numbers(c for c in calls(elementwise(domain, dtypes=[dtype]), seed=seed) if not c.edge)
        assert domain[0] < values.min() and values.max() < domain[1]


def test_ordinary_values_are_distinct_and_avoid_kinks():
    for seed in range(50):
        values = draw(np.random.default_rng(seed), (60,)).values
        assert len(set(values)) == 60
        assert (values * 2 % 1).all()


def test_the_sweep_leaves_no_wide_gap():
    [sweep] = [call for call in calls(elementwise(dtypes=["float32"])) if call.id == "sweep"]
    points = np.sort(sweep.args[0].values)
    assert points[0] < -19 and points[-1] > 19 and np.diff(points).max() < 0.5


def test_domain_edges_and_poles_are_tried_exactly_and_from_nearby():
    values = set(numbers(with_edge(elementwise((-1, 1), poles=[0.25]), "domain", "float64")))
    assert {-1, 1, 0.999, -0.999, 1.25, 0.25, 0.26, 0.24} <= values


def test_integer_limits_never_meet_minus_one():
    limits = with_edge(broadcasting(2), "limits", "int64")
    for operand in range(2):
        assert {2**24 + 1, 2**31 + 1, 2**53 + 1, -(2**63)} <= set(numbers(limits, operand).tolist())
        assert -1 not in numbers(limits, operand)


def test_axes_are_all_tried_with_nan_along_the_last():
    made = calls(along_axes(2))
    assert {call.args[2] for call in made if call.id.startswith("dim") and call.args[2:]} == set(range(-4, 4))
    [nans] = [call for call in made if call.id == "nan-last"]
    assert nans.args[1:] == (2, -1)
    assert np.isnan(nans.args[0].values).sum(axis=1).tolist() == [1, 1, 1, 0]


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_matrices_are_well_conditioned_and_of_their_kind(dtype):
    for seed in range(20):
        general = matrix(np.random.default_rng(seed), (5, 3), dtype).values
        assert np.linalg.cond(general) < 3
        positive = matrix(np.random.default_rng(seed), (4, 4), dtype, "positive").values
        assert (positive == positive.conj().T).all()
        assert np.diff([0, *np.linalg.eigvalsh(positive)]).min() > 0.3


def test_no_matrix_holds_a_nan_or_an_infinity():
    assert np.isfinite(numbers(calls(square_matrices(rectangular=True)))).all()


def test_edges_keep_indices_constants_and_literals():
    index, weight = array([1, 0], "int64"), array([2, 3], constant=True)
    made = calls(edges(sample(array([[1.5, -2.5], [0.25, 4]]), index, weight, dim=1)))
    assert {"nan", "inf", "zero", "noncontiguous"} <= {call.edge for call in made}
    assert all(call.args[1] == index and call.kwargs == {"dim": 1} for call in made)
    assert all(call.args[2].constant and call.args[2].dtype == call.args[0].dtype for call in made)
    assert all(call.args[2].values.tolist() == [2, 3] for call in made if call.edge)


@pytest.mark.parametrize("edge", ["nan", "large", "limits", "mixed", "empty", "noncontiguous"])
def test_each_edge_can_be_left_out(edge):
    base = tensors((2, 3), (2, 3))
    kept = calls(edges(base, without=edge))
    assert kept == [call for call in calls(edges(base)) if call.edge != edge] != calls(edges(base))


def test_edges_of_a_family_without_float32_add_nothing():
    base = sample(array([1, 2], "int64")) + sample(3)
    assert calls(edges(base)) == calls(base)


def test_arguments_go_before_after_and_by_keyword():
    [call] = calls(with_arguments(sample(array([1])), 2, before=[0], id="p", eps=3))
    assert (call.id, call.args, call.kwargs) == ("p-given", (0, array([1]), 2), {"eps": 3})
    assert {(len(c.args), c.kwargs["weight"]) for c in calls(with_scalar(weight=0.5))} == {(2, 0.5)}


def test_one_line_cases_spell_their_formulas():
    assert unary("tanh", numpy="tanh").spellings["numpy"] == ("np.tanh",)
    assert unary("erf", numpy="special.erf").spellings["numpy"] == ("special.erf",)
    assert reduction("sum", numpy="sum").spellings["numpy"] == ("np.sum(input, axis=dim, keepdims=keepdim)",)


def test_a_function_becomes_a_case_of_its_name():
    @function(tensors((2,)), vmap=True)
    def doubled_sine(torch, x):
        return torch.sin(x) * 2

    assert (doubled_sine.name, doubled_sine.params, doubled_sine.vmap) == ("doubled_sine", "x", True)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: unary("f", dtypes=["flaot32"]), "Did you mean float32"),
        (lambda: unary("f", dtypes=[]), "at least one dtype"),
        (lambda: unary("f", without="nans"), "Did you mean nan"),
        (lambda: unary("f", domain=(1, 0)), "low below high"),
        (lambda: square_matrices("symetric"), "Did you mean symmetric"),
        (lambda: broadcasting(0), "at least one operand"),
        (lambda: function(lambda x: x), "give the decorator its samples"),
    ],
)
def test_a_mistake_is_refused_where_it_is_written(declare, message):
    with pytest.raises(ValueError, match=message):
        declare()
