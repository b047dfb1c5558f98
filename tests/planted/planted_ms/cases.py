"""Each stand-in's case in the catalogue, with the stand-in as its spelling."""

import copy
from dataclasses import replace

from difftest._data.arrays import Array
from difftest._plan.catalogue import shipped_cases
from planted_ms.adapter import identifier

OTHER_NAMES = {
    "Tensor.nonzero": "nonzero",
    "Tensor.__getitem__": "Tensor.__getitem__:advanced",
    "ops.dense": "nn.functional.linear",
    "ops.gather": "index_select",
    "ops.Gather.__call__": "index_select",
    "ops.MatMul.__call__": "mm",
    "ops.BiasAdd.__call__": "add",
    "mint.scatter(scalar)": "Tensor.scatter",
    **{
        f"mint.nn.functional.interpolate({mode})": "nn.functional.interpolate:smooth"
        for mode in ("linear", "bilinear", "bicubic", "trilinear")
    },
}
WRITES = ("write_", "augment_", "add_through_view")


def case_name(op):
    name = op.partition(".")[2]
    candidates = [OTHER_NAMES.get(op), op, name, f"nn.functional.{name}"]
    return next(name for name in candidates if name in shipped_cases())


def spelling(stand_in):
    return f"held.{identifier(stand_in)}"


def in_bfloat16(call):
    def rounded(leaf):
        return (
            leaf.holding(leaf.values, "bfloat16")
            if isinstance(leaf, Array) and leaf.dtype == "float32"
            else leaf
        )

    return call.mapped(rounded)


def by_a_number(call):
    return replace(call, args=(call.args[0], -3))


def calls_for(label, calls):
    """A stand-in for one dtype runs a real kernel in another, whose ways with odd inputs are not its concern."""
    ordinary = [call for call in calls if not call.edge]
    if label == "bfloat16":
        # `full` takes no tensor, and its first call is that of a float.
        return [in_bfloat16(call) for call in ordinary if call.dtype == "float32"] or ordinary[:1]
    if label == "integers":
        return [call for call in ordinary if call.dtype in ("int64", "int32", "bool")]
    if label == "int64":
        return [call for call in calls if call.dtype == "int64"]
    if label == "rounding_mode":
        return [by_a_number(call) for call in ordinary if call.kwargs.get("rounding_mode")]
    if label.endswith(("linear", "cubic")):
        return [call for call in calls if label in (*call.args[3:], call.kwargs.get("mode"))]
    if label == "as_tuple":
        return [replace(call, kwargs={"as_tuple": True}) for call in calls]
    if label == "condition":
        return [replace(call, args=call.args[:1]) for call in ordinary]
    # The threads of MindSpore's pool treat subnormal numbers as zero, whichever op they run.
    return [call for call in calls if not call.dtype.startswith("complex") and call.edge != "subnormal"]


def spread(calls, most):
    return calls if len(calls) <= most else [calls[i * len(calls) // most] for i in range(most)]


def spelt(original, name, text, choose):
    def samples(context):
        return choose([call for family in original.samples for call in family(context)])

    case = copy.copy(original)
    is_plain = original._deterministic is original
    case._deterministic = case if is_plain else copy.copy(original._deterministic)
    for each in (case, case._deterministic):
        each.name, each.samples, each.spellings = (
            name,
            (samples,),
            {**original.spellings, "standins": (text,)},
        )
    return case


def held(stand_ins, most):
    """The cases of these stand-ins and those of writes, with at most so many calls each."""
    cases = []
    for name in stand_ins:
        op, _, label = name.rstrip(")").partition("(")
        original = shipped_cases()[OTHER_NAMES.get(name) or case_name(op)]
        count = most // 4 if label in ("bfloat16", "integers") else most

        def choose(calls, label=label, count=count):
            return spread(calls_for(label, calls), count)

        cases.append(spelt(original, f"{original.label}:{identifier(name)}", spelling(name), choose))
        # Most gradients in bfloat16 need a kernel that a CPU lacks.
        cases[-1].grad &= label != "bfloat16"
    writes = [case for name, case in shipped_cases().items() if name.startswith(WRITES)]
    return cases + [spelt(case, case.name, "op", list) for case in writes]
