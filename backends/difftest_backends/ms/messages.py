"""MindSpore's and mindtorch's ways of saying that they lack something. An exception's type does not tell."""

import re

# This banner opens many unrelated errors, which would all look alike by their first line.
BOILERPLATE = re.compile(
    r"-+\n- Framework (Unexpected Exception Raised|Error Message).*\n-+\n(This exception is caused by.*)?"
)
NO_KERNEL = (
    r"The kernel \S+ unregistered",
    r"Unsupported op \[",
    r"Not found op \S+ on device",
    "only supports? (on )?Ascend",
    "not supported on (CPU|GPU|Ascend)",
    "the CPU Device is not supported",
    "is not supported on this device",
    r"unsupported operand type\(s\)",
    "should not come here for",
    r"Create kernelmod for op \w+ failed",
    "KernelMod Init Failed",
    "Not implement exception",
    "^NotImplementedError: ",
    "is not currently supported",
    "because it is not supported in Graph mode",
    "under graph-mode, .* only allow",
    "MindSpore static graph mode",  # mindtorch on in-place ops, `inplace=` and `out=`
)
NO_DTYPE = (
    "Unsupported (input )?data type",
    "must be a type of",
    "supports types: ",
    "type is (not supported|unsupported)",
    "does not accept dtype",
    "the dtype of 'input'.* must not be",
    r"the x_dtype must be \w+ or",
    r"'labels' should be Int32",
    "Numpy bfloat16 data type is not supported",
    "does not support this kernel (data )?type",
    "do(esn't| not) support '?(Bool|complex)",
    r"not implemented for int\.",
    r"^TypeError: only \['np\.int_'",
    r"\bd?type (of [^,]+ )?(must|should) be (?!same|the same)",
    r"should be one of \[mindspore\.",
    "'(input|x|dtype)' must be an int type",
)
NO_GRADIENT = (
    "bprop not defined",
    r"\[numpy backward issue\.\]",
    "Fail to get (vmap rule|bprop)",
    "gradient not support for complex",
    "' gradient, not support for",
)
NO_ARGUMENT = (
    "unexpected keyword argument",
    "positional argument",
    "multiple values for",
    r"Failed calling \S+ with",
    "The parameters number of the function is",
    r"^TypeError: .*(must|should) be (an? )?(int|integer)\b.*but got",
    "'mode' must be in .*but got",
    "option cannot currently be set",
    "Don't support sorted=",
    "only support decimals",
    "nearest-exact only support",
    "Failed to convert the value .* to enum",
    "only supports? (Tensor now|integer)",
)
UNSUPPORTED = (*NO_KERNEL, *NO_DTYPE, *NO_GRADIENT, *NO_ARGUMENT)
