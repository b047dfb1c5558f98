"""What triggers a bug, in the words of a title."""

from difftest._data.arrays import dtype_class, is_inexact
from difftest._data.details import Condition
from difftest._data.findings import Finding
from difftest._data.sentences import listed

EDGES = {
    "empty": "an empty tensor",
    "0-d": "a 0-d tensor",
    "nan": "a NaN input",
    "inf": "an infinite input",
    "zero": "an input of zero",
    "negative zero": "-0.0",
    "not bool": "inputs that are not bool",
    "tiny": "tiny inputs",
    "large": "large inputs",
    "limits": "large integers",
    "subnormal": "subnormal inputs",
    "mixed": "mixed dtypes",
    "scalar": "a Python scalar",
    "domain": "inputs at the edge of its domain",
    "ties": "tied elements",
    "one-element": "a one-element input",
    "noncontiguous": "a non-contiguous tensor",
    "cotangent": "a non-contiguous cotangent",
    "invalid": "invalid arguments",
    "complex": "complex inputs",
    "odd-number": "an unusual number as an argument",
    "geometry": "an unusual size or count",
    "long": "long inputs",
    "shared": "one tensor given twice",
    "out": "a tensor as out",
    "0-d operand": "a 0-d operand",
    "broadcast": "inputs that broadcast",
}
_SIGNS = {"negative": "negative inputs", "positive": "positive inputs", "index": "negative indices"}
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth")
_LONGEST_VALUE = 30
_OF_RESULTS = ("small", "overflow")  # these edges are of what an op gives, and not of its inputs


def trigger_words(finding: Finding, edge: str) -> str:
    """Such as " for negative inputs with alpha=0.5". It is empty for a bug that needs nothing in particular."""
    inputs, arguments, dtype = _parts(finding, edge)
    if dtype and not inputs:
        inputs, dtype = [f"{dtype} inputs"], ""
    return (
        f" for {listed(inputs)}" * bool(inputs)
        + f" with {listed(arguments)}" * bool(arguments)
        + f" in {dtype}" * bool(dtype)
    )


def subject_words(finding: Finding, edge: str) -> str:
    """The same as a noun."""
    inputs, arguments, dtype = _parts(finding, edge)
    if not (inputs or arguments):
        return f"{dtype} inputs" if dtype else "arguments"
    return " with ".join(map(listed, filter(None, (inputs, arguments)))) + f" in {dtype}" * bool(dtype)


def input_words(finding: Finding) -> str:
    """For an op of one number, the input at which it is off."""
    bounds = finding.detail.get("input_ranges", {}).get(finding.kind or "", [])
    if "trigger" not in finding.detail or len(set(bounds)) != 1:
        return ""
    return f" near {bounds[0]:.3g}" + f" in {finding.dtype}" * (finding.dtype != "float32")


def _parts(finding: Finding, edge: str) -> tuple[list[str], list[str], str]:
    """What the inputs are like, the arguments that matter, and the dtype if that does."""
    conditions, detail = finding.detail.get("conditions"), finding.detail
    if not conditions:
        # Until passing calls are found, all that is known is how the sample differs from an ordinary one.
        is_index = finding.in_gradient and not is_inexact(finding.dtype)
        is_moot = (
            is_index or detail.get("in_float32") or conditions is not None or finding.dtype in ("", "float32")
        )
        conditions = [["edge", edge]] * (edge not in ("", "complex", *_OF_RESULTS))
        conditions = [detail["odd_argument"]] if "odd_argument" in detail else conditions
        conditions += [["dtype", finding.dtype]] * (edge in ("complex", "overflow") or not is_moot)
    inputs, arguments, dtype = [], [], ""
    for condition in conditions:
        if condition[0] == "argument":
            arguments.append(argument_words(condition))
        elif condition[0] == "type":
            arguments.append(f"an int as {_name_of(condition[1])}")
        elif condition[0] != "dtype":
            inputs.append(_input_words(*condition))
        elif dtype_class(condition[1]) == "complex" and len(conditions) == 1:
            inputs.append(EDGES["complex"])
        else:
            dtype = condition[1]
    return inputs, arguments, dtype


def _input_words(sort: str, first: str, *more: str) -> str:
    match sort:
        case "sign":
            return " ".join([*more, _SIGNS[first]])
        case "layout":
            return f"{'an' if first[0] in 'aeiou' else 'a'} {first} {more[0] if more else 'input'}"
        case "dtypes":
            return f"{first} mixed with {listed(more)}"
        case "index":
            return f"the index {first}"
        case "size":
            return f"an input of {int(first):,} elements"
        case "rank":
            return f"{'an' if first == '8' else 'a'} {first}-d input"
        case "shape":
            return f"inputs of the shapes {first} and {more[0]}" if more else f"an input of shape {first}"
    return EDGES.get(first, first)


def argument_words(condition: Condition) -> str:
    _, name, value, *_ = condition
    value = value if len(value) <= _LONGEST_VALUE else ""
    if not name.isdigit():
        return f"{name}={value}" if value else f"the argument {name}"
    return f"{value or 'a value'} as {_name_of(name)}"


def _name_of(argument: str) -> str:
    """An argument whose name is not known goes by its position."""
    if not argument.isdigit():
        return argument
    return f"its {_ORDINALS[int(argument)] if int(argument) < len(_ORDINALS) else 'last'} argument"
