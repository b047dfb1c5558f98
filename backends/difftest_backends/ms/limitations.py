"""What MindSpore and mindtorch lack, told by their errors. An exception's type does not tell.

Where the same words can also come from a bug deep inside the framework, the limitation has a scope. That ties the
error to something in the call itself: one of its dtypes, one of its keywords, or the function that it names.
A limitation without `ops` and `when` has no scope, and covers its message wherever it is raised.
"""

from __future__ import annotations

import re
from dataclasses import replace

from difftest.adapter import Refusal, declare
from difftest_backends import cann

_DTYPE = re.compile(r"\b(bool|b?float\d+|u?int\d+|complex\d+)", re.IGNORECASE)
_REFUSED = re.compile(
    r"but (?:got|get)|But got|'input' type:|kernel data type:|data type for operator|accept dtype"
)


def _has_rare_dtype(refusal: Refusal) -> bool:
    """Whether the call has a dtype that a kernel may lack.

    Every kernel for floats takes float32, with int64 indices and a mask.
    """
    return refusal.dtypes[:1] != ("float32",) or bool(set(refusal.dtypes) - {"float32", "int64", "bool"})


def _refuses_a_given_dtype(refusal: Refusal) -> bool:
    """Whether the dtype that is refused is the call's own, and not one that the framework made on the way."""
    given = set(refusal.dtypes or ["float32"])
    if not any(name.startswith(("float", "bfloat", "complex")) for name in given):
        return True  # Integers and booleans are often promoted before a kernel sees them.
    before, *after = _REFUSED.split(refusal.text.partition("C++ Call Stack")[0])
    refused = _dtypes_in(after[-1].partition("output")[0]) if after else set()
    if not refused:
        return _has_rare_dtype(refusal) or bool(_dtypes_in(before) & given - {"float32"})
    # A kernel lists all its inputs. If the call's are the usual ones, any other in the list is the framework's doing.
    return bool((refused - {"float32"} or refused) & given) and (_has_rare_dtype(refusal) or refused <= given)


def _ascend_refuses_a_given_dtype(refusal: Refusal) -> bool:
    return _refuses_a_given_dtype(replace(refusal, text=f"but got {cann.refused_dtype(refusal.text)}"))


def _dtypes_in(text: str) -> set[str]:
    return {name.lower() for name in _DTYPE.findall(text)}


def _is_called(name: str, refusal: Refusal) -> bool:
    """Whether the call names this function or primitive, however the two are capitalised or suffixed."""
    plain = re.sub("(_?[eE]xt)$", "", name).replace("_", "").lower()
    called = re.findall(r"(\w+)\(", refusal.expression)
    return name in ("construct", "forward", "__init__", "__call__") or plain in [
        function.replace("_", "").lower() for function in called
    ]


def _does_not_fit_the_signature(refusal: Refusal) -> bool:
    """Whether the called function itself refused the call's arguments.

    A TypeError from any other function than the one called, or on a keyword that it was not given, is a bug.
    """
    function = re.search(r"(\w+)\(\)", refusal.text)
    keyword = re.search(r"keyword argument '(\w+)'", refusal.text)
    given = keyword is None or f"{keyword[1]}=" in refusal.expression
    # A function that passes the call on to a method of the same name has taken the arguments itself.
    passed_on = (
        "TypeError: Tensor." in refusal.text
        and not refusal.op.startswith("Tensor.")
        and refusal.expression[:1] != "x"
    )
    return function is not None and _is_called(function[1], refusal) and given and not passed_on


def _does_not_fit_the_primitive(refusal: Refusal) -> bool:
    primitive = re.search(r"Failed calling (\w+)|For '(\w+)'", refusal.text)
    return primitive is not None and _is_called(primitive[1] or primitive[2], refusal)


_OPS = declare(
    "op", "tensors have no such operator", r"^TypeError: unsupported operand type\(s\)", ops="Tensor.__*"
)
_GRADIENTS = (
    *declare(
        "gradient",
        "the primitive has no gradient",
        "bprop not defined",
        "Fail to get bprop",
        r"Unsupported op \[fake_bprop\]",  # A compiler puts this in place of the missing gradient.
        "GradGrad does not support on",
    ),
    *declare("gradient", "mindtorch computes this op in NumPy", r"\[numpy backward issue\.\]"),
    *declare("gradient", "the gradient is for real numbers only", "gradient not support for complex"),
    *declare(
        "gradient",
        "the gradient is for nearly square matrices only",
        "' gradient, not support for",
        ops="*svd",
    ),
    *declare(
        "gradient",
        "`ms.jvp` compiles its function, and the compiler does not take this one",
        "Failed to compile in GRAPH_MODE",
        "The shape of sense must not be dynamic",
        when=lambda refusal: refusal.forward_mode,
    ),
    *declare("gradient", "the primitive has no rule for vmap", "Fail to get vmap rule"),
)
_MODES = declare(
    "mode",
    "the op or the option is for eager mode only",
    "because it is not supported in Graph mode",
    "under graph-mode, .* only allow",
    "MindSpore static graph mode",
)
_ARGUMENTS = (
    *declare(
        "argument",
        "the function has no such parameter",
        "^TypeError: .*(unexpected keyword argument|positional argument|multiple values for)",
        when=_does_not_fit_the_signature,
    ),
    *declare(
        "argument",
        "the function has no such parameter",
        "The parameters number of the function is",
        when=lambda refusal: refusal.compiled,
    ),
    *declare(
        "argument",
        "the function takes this argument in another type",
        r"^TypeError: Failed calling \w+ with",
        r"^TypeError: For '\w+', the (type of )?'\w+' (must|should) be (one of )?'?\[?'?(an? )?int\b.*but got",
        when=_does_not_fit_the_primitive,
    ),
    *declare(
        "argument",
        "it takes one matrix, not a batch",
        "dimension of 'a' should be 2",
        ops="linalg.eig* linalg.lu*",
    ),
    *declare(
        "argument",
        "it takes no tall matrix",
        "should be a square matrix",
        "must be row less or equal",
        ops="linalg.lu*",
    ),
    *declare("argument", "it takes one vector, not a batch", "x must be 1-D", ops="linalg.vander"),
    *declare(
        "argument", "it takes its values as one vector", "rank of x2 must be equal to 1", ops="*index_put"
    ),
    *declare("argument", "it takes one axis only", "argument 'dim' must be int but got tuple", ops="any all"),
    *declare(
        "argument",
        "it takes no tensor of indices",
        "`indices_or_sections` should be integer",
        ops="tensor_split",
    ),
    *declare(
        "argument",
        "this way of resampling is not offered",
        "'mode' must be in .*but got",
        "option cannot currently be set",
        "nearest-exact only support",
        "Failed to convert the value .* to enum",
        ops="*interpolate *upsample* *grid_sample",
    ),
    *declare(
        "argument",
        "it does not infer the number of classes",
        "depth value must be .* but got -1",
        ops="*one_hot",
    ),
    *declare(
        "argument",
        "the function has no such parameter",
        "unexpected keyword argument 'out'",
        when=lambda refusal: "out=" in refusal.expression,
    ),
    *declare("argument", "it has no inverse for sorted values", "Don't support sorted=", ops="*unique"),
    *declare(
        "argument",
        "it takes no sorter on the CPU",
        "the CPU Device is not supported sorter",
        ops="searchsorted",
    ),
    *declare("argument", "it takes a tensor or an integer only", "only supports? (Tensor now|integer)"),
    *declare("argument", "the option is not implemented", "is not currently supported"),
)
_DTYPES = (
    *declare(
        "dtype",
        "the op does not take this dtype",
        "Unsupported (input )?data type",
        "must be a type of",
        r"must be one of Tensor\[",
        "supports types: ",
        "type is (not supported|unsupported)",
        "does not accept dtype",
        r"\(excluding complex\)",
        "the dtype of 'input'.* must not be",
        r"the x_dtype must be \w+ or",
        "Numpy bfloat16 data type is not supported",
        "does not support this kernel (data )?type",
        "do(esn't| not) support '?(Bool|complex)",
        r"not implemented for int\.",
        r"^TypeError: only \['np\.int_'",
        r"\bd?type (of [^,]+ )?(must|should) be (?!same|the same).*(?i:float\d|int\d|complex\d)",
        r"should be one of \[mindspore\.",
        "'(input|x|dtype)' must be an int type",
        when=_refuses_a_given_dtype,
    ),
    *declare(
        "dtype",
        "Ascend's kernel does not take this dtype",
        cann.DTYPE_REFUSAL,
        when=_ascend_refuses_a_given_dtype,
    ),
    *declare("dtype", "the kernel does not take this dtype", "KernelMod Init Failed", when=_has_rare_dtype),
)
_KERNELS = (
    *declare(
        "kernel",
        "the op has no kernel for this device",
        r"The kernel \S+ unregistered",
        r"Unsupported op \[",
        r"Not found op \S+ on device",
        "Can not find any available kernel info for",
        "only supports? (on )?Ascend",
        "not supported on (CPU|GPU|Ascend)",
        "is not supported on this device",
        "should not come here for",
        r"Create kernelmod for op \w+ failed",
        "Not implement exception",
    ),
    *declare("argument", "the framework says that it has not implemented this", "^NotImplementedError: "),
)
LIMITATIONS = (*_OPS, *_GRADIENTS, *_MODES, *_ARGUMENTS, *_DTYPES, *_KERNELS)
