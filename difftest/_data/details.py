"""The facts of a difference. Messages and titles are made from these fields, and are never parsed back."""

from __future__ import annotations

from typing import Any, Literal, TypedDict

Wrong = Literal["target", "reference", "both"]
AtFault = Literal["kernel", "adapter", "undecided"]

Manner = Literal[
    "zero",
    "negated",
    "doubled",
    "halved",
    "conjugated",
    "rounded",
    "wrapped",
    "indices",
    "ignored",
    "nan stays",
]
# What a failing call has and a passing one lacks: a sort, such as "dtype" or "argument", and then its particulars.
Condition = list[str]


class Detail(TypedDict, total=False):
    """The evidence for a failing result. Users read it as a dict."""

    call: str  # the call, what the reference gave and what the target gave, as short text
    expected: str
    actual: str
    reference: str  # what gave `expected`, such as "PyTorch" or "eager mode"
    size: int  # the number of elements in the call's inputs
    where: str  # the output, gradient or input that differs, in words and as a path
    path: list[Any]
    found: str  # what the target has there and what it should have: a dtype, a shape, a structure or a value.
    wanted: str  # For `aliasing` they are the tensors whose memory it shares, and for `message` the declared error.
    change: Literal["changed", "not changed", "changed otherwise"]  # what the target did to that input
    error_type: str  # the exception: the reference's for the kind `accepts`, and otherwise the target's
    error_text: str
    promised_device: bool  # it lacks a kernel for a device that the op's docstring lists
    defaults: str  # the arguments that remove the difference once spelled out, such as "correction=1"
    own_defaults: str  # what the backend's docstring has for those
    is_no_op: bool  # the output that shares an input's memory is that input, unchanged
    flushes_inputs: bool  # the reference gives the same once its subnormal inputs are set to zero
    differing: int
    total: int
    worst: float | str  # the largest error, or "inf", and where it is
    index: list[int]
    elements: list[list[Any]]  # a few that differ, worst first: the index, the wrong value and the right one
    scale: float  # the size of the largest right element of that array
    tolerance: str
    errors: dict[str, list[float]]  # for each kind, the largest absolute and the largest relative error
    symptoms: dict[str, list[str]]  # for each kind, what is wrong, such as "output is 0, not nan"
    shares: dict[str, float]  # for each kind, the largest share of an array's elements that differ
    input_ranges: dict[str, list[float]]  # for each kind, the range of the finite inputs that showed it
    own_code: bool  # the user wrote the kernel, the function or the reference
    stage: str  # the check that failed, where it is one that the result's own check builds on
    together: dict[str, list[Any]]  # the `calls` and `checks` of the compilation that it needs
    reduction: list[list[Any]]  # for a program, the changes that leave the least of it that fails
    steps: list[str]  # what each step of the reduced program does: compute, view, write and so on
    wrong_step: str  # for a generated program that was skipped, the op that is wrong alone
    witness: list[str]  # for a fault of the reference, the backend, device and mode that disagreed with it
    wrong: Wrong  # this and the next three are the referee's ruling
    referee: str
    truth: str
    ulps: float
    layer: str  # for a module of a whole model: its class, the phase in which it is wrong, and why
    phase: str
    why: str
    raised_in: Literal["making", "forward", "backward", "probe"]  # what was being done when the module raised
    conditions: list[Condition]  # what triggers it. This and the next nine are set for its script's call
    manner: Manner  # what the wrong values are, beside the right ones
    failing: str  # the call, and the nearest one that passes, in the backend's spelling
    passing: str
    with_respect_to: str  # the name of the input or weight whose gradient differs
    gradients: list[str]  # that gradient alone, as the target and the reference have it
    weighting: list[list[str]]  # a derivative's cotangents and the like, each as a label and a text
    quotes: list[str]  # what the op's docstring says on the matter
    seen_once: bool  # it did not show again in any of triage's tries
    repeated: bool  # the earlier calls that it needs may be its own
    # The rest is what findings are joined into causes by.
    primitives: list[str]  # those that compute the output, each once
    gradient_primitives: list[str]  # those that only the gradient runs
    stopped_in: str  # the last primitive that started, if the call raised, crashed or hung
    site: str  # the function of the framework's that raised
    in_float32: bool  # the call fails alike when its inputs are cast to float32
    needs: str  # the edge that it needs to fail, where that is not its sample's; empty if it needs none
    leftover: Literal["filled", "varying"]  # how it shows that the result holds what was in its memory before
    writes: list[str]  # the in-place ops that a function case calls
    never_updates: bool  # an optimizer leaves every weight as it was
    parameters: list[str]  # the names that the backend's function has for its positional arguments
    odd_argument: Condition  # the unusual number or size, in a sample that has one
    documented: str  # the sentence of the op's docstring that warns of this difference
    at_fault: AtFault  # for a backend that is a layer on another: the kernel under it, or its own code
    trigger: str  # for an elementwise op, the edge of the inputs at the very elements that differ
