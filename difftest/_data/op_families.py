"""Which names are one op, and how much each op is used."""

import re
from functools import cache

_OPERATORS = {
    **{name: name for name in ("add", "sub", "mul", "pow", "matmul", "abs", "neg")},
    **{name: name for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{name: f"bitwise_{name}" for name in ("and", "or", "xor")},
    "truediv": "div",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pos": "positive",
    "invert": "bitwise_not",
    "lshift": "bitwise_left_shift",
    "rshift": "bitwise_right_shift",
}
# In these three lists, a pair is a second name and the op that it stands for.
# An alias shares its op's topic in reports. An adapter may run a synonym where its backend lacks the op.
_ALIASES_ONLY = """
    arccos:acos arccosh:acosh arcsin:asin arcsinh:asinh arctan:atan arctan2:atan2 arctanh:atanh
    clip:clamp concat:cat concatenate:cat divide:div negative:neg
    fix:trunc greater:gt greater_equal:ge less:lt less_equal:le not_equal:ne row_stack:vstack
    swapaxes:transpose swapdims:transpose moveaxis:movedim inverse:inv pinverse:pinv
    upsample:interpolate upsample_nearest:interpolate upsample_bilinear:interpolate
    BCELoss:binary_cross_entropy BCEWithLogitsLoss:binary_cross_entropy_with_logits CrossEntropyLoss:cross_entropy
    KLDivLoss:kl_div BatchNorm1d:batch_norm BatchNorm2d:batch_norm BatchNorm3d:batch_norm Upsample:interpolate
    InstanceNorm1d:instance_norm InstanceNorm2d:instance_norm InstanceNorm3d:instance_norm
"""
_ALIASES_AND_SYNONYMS = """
    absolute:abs true_divide:div multiply:mul subtract:sub ger:outer special.expit:sigmoid special.psi:digamma
    special.gammaln:lgamma special.multigammaln:mvlgamma special.gammainc:igamma special.gammaincc:igammac
"""
_SYNONYMS_ONLY = """
    special.modified_bessel_i0:i0 special.modified_bessel_i1:special.i1
    argwhere:nonzero swapdims:swapaxes split_with_sizes:split
"""
_ALSO_IN_SPECIAL = "digamma erf erfc erfinv exp2 expm1 i0 log1p log_softmax logit polygamma round sinc xlogy"
_ALIASES = dict(
    pair.removeprefix("special.").split(":") for pair in (_ALIASES_ONLY + _ALIASES_AND_SYNONYMS).split()
)
_SYNONYMS = [
    *([f"special.{name}", name] for name in _ALSO_IN_SPECIAL.split()),
    *(pair.split(":") for pair in (_ALIASES_AND_SYNONYMS + _SYNONYMS_ONLY).split()),
]
# Each of these is written as its partner is, with one comparison or direction turned round.
_MIRRORS = {
    "min": "max",
    "tril": "triu",
    "ifftshift": "fftshift",
    "unshuffle": "shuffle",
    "igammac": "igamma",
    "irfft": "hfft",
    "rfft": "ihfft",
    "isneginf": "isposinf",
}
_MIRRORED = re.compile(rf"(?<!soft)min(?=imum|$|with|grad|dim)|{'|'.join(list(_MIRRORS)[1:])}")
_RANK = re.compile(r"(?<=[a-z])[123]d|(?<=fft)[2n]$")
_HAS_FORMS = re.compile("|".join([*_MIRRORS.values(), "fft", "pool", "conv", "dropout", "norm"]))
# The ops that nearly every model or training loop calls, and then those that many do.
_TIERS = (
    """add sub mul div neg pow sqrt rsqrt exp log abs matmul mm bmm linear sum mean max min argmax softmax log_softmax
    relu gelu silu sigmoid tanh conv2d batch_norm layer_norm max_pool2d avg_pool2d adaptive_avg_pool2d dropout embedding
    cross_entropy nll_loss mse_loss binary_cross_entropy binary_cross_entropy_with_logits MultiheadAttention
    scaled_dot_product_attention cat stack split chunk reshape view transpose permute squeeze unsqueeze expand flatten
    getitem setitem where masked_fill clamp eq ne lt le gt ge zeros ones full arange to square""",
    """maximum minimum sin cos log1p log2 log10 expm1 erf floor ceil round sign reciprocal floor_divide remainder lerp
    addmm addcmul addcdiv baddbmm einsum dot outer std var norm vector_norm normalize prod cumsum logsumexp amax amin
    argmin any all topk sort argsort unique nonzero gather scatter scatter_add index_select index_put index_add
    masked_select repeat repeat_interleave tile flip roll tril triu pad interpolate grid_sample one_hot meshgrid
    linspace eye zeros_like ones_like full_like isnan isfinite logical_and logical_or logical_not leaky_relu elu selu
    relu6 prelu softplus hardswish hardsigmoid hardtanh mish glu logsigmoid conv1d conv3d conv_transpose1d
    conv_transpose2d max_pool1d max_pool3d avg_pool1d avg_pool3d adaptive_avg_pool1d adaptive_max_pool2d group_norm
    instance_norm rms_norm l1_loss smooth_l1_loss huber_loss kl_div ctc_loss cosine_similarity cdist pixel_shuffle
    LSTM GRU RNN TransformerEncoderLayer TransformerDecoderLayer narrow unbind broadcast_to copy fill median""",
)


def synonyms(op: str) -> list[str]:
    """Other names of PyTorch's for the op, under which a backend that lacks `op` may have it."""
    return [name for pair in _SYNONYMS if op in pair for name in pair if name != op]


def distinct_name(op: str) -> str:
    """One name for `add`, `add_`, `Tensor.add`, `Tensor.__add__`, `Tensor.__iadd__` and the like."""
    name = op.removeprefix("Tensor.")
    if not name.startswith("__"):
        return name.removesuffix("_")
    operator = name.strip("_")
    reflected = operator[1:] if operator.startswith(("i", "r")) else ""
    return _OPERATORS.get(operator) or _OPERATORS.get(reflected) or op


def plain_name(op: str) -> str:
    """The op's main name without its module: `sigmoid` for `special.expit`."""
    name = distinct_name(op).rpartition(".")[2].strip("_") or op
    return _ALIASES.get(name, name)


@cache
def family(op: str) -> str:
    """A key that an op shares with its aliases, its forms and its layer."""
    # `Tensor.unfold` takes windows along one axis, and `nn.functional.unfold` takes an image's patches.
    if op in ("unfold", "Tensor.unfold"):
        return "tensorunfold"
    # `torch.lu` is the old name of `linalg.lu_factor`, and `linalg.lu` is another op.
    op = "lu_factor" if op == "lu" else op
    return plain_name(op).removesuffix("_ex").lower().replace("_", "")


def stems(text: str) -> str:
    """The text with each name of an op or a primitive as that of its mirror image, and without a rank.

    Names that have neither stay as they are, since ids are made of them.
    """

    def stem(word: re.Match[str]) -> str:
        name = _RANK.sub("", word[0].lower())
        mirrored = _MIRRORED.sub(lambda match: _MIRRORS[match[0]], name)
        return mirrored if mirrored != word[0].lower() or _HAS_FORMS.search(name) else word[0]

    return re.sub(r"[A-Za-z]\w*", stem, text)


@cache
def rarity(op: str) -> int:
    """From 0, for an op that nearly every model calls, to 3 for one of the specialist modules."""
    for tier, names in enumerate(_TIERS):
        if family(op) in map(family, names.split()):
            return tier
    return len(_TIERS) + op.startswith(("linalg.", "fft.", "special."))
