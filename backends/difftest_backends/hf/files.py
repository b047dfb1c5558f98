"""The text of a model's PyTorch file and of its port's. A user can keep and edit them, so they stand alone."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from difftest_backends.hf.inputs import Inputs, Normal

_COLUMNS = 100
NEW_TOKENS = 4


class Recipe(NamedTuple):
    """All that the two files say."""

    model: str  # the class
    model_module: str  # within the package, such as "models.bert.modeling_bert"
    config: str
    config_module: str
    keywords: Mapping[str, Any]  # of a tiny config
    inputs: Inputs
    padding_id: int
    generates: bool = False
    gain: int = 1  # a random weight's variance, times the number of its inputs
    dtype: str = "float32"
    pretrained: str = ""
    has_generation_config: bool = False  # the pretrained model has that file


def torch_file(recipe: Recipe) -> str:
    imports = [("transformers", recipe.model)]
    if not recipe.pretrained:
        imports.append((recipe.config_module, recipe.config))
    header = f'"""Transformers\' {recipe.model}."""\n\nimport torch\n' + _imports(imports)
    if recipe.pretrained:
        keywords = [f"dtype=torch.{recipe.dtype}", 'attn_implementation="eager"']
        build = _call(f"    model = {recipe.model}.from_pretrained", ["PRETRAINED", *keywords])
    else:
        if recipe.dtype == "float32":
            build = _call(f"    model = {recipe.model}", ["make_config()"])
        else:
            build = "    # Like from_pretrained, and unlike to(), this keeps rotary frequencies in float32.\n"
            build += _call(
                f"    model = {recipe.model}._from_config", ["make_config()", f"dtype=torch.{recipe.dtype}"]
            )
        build += _SCALED_WEIGHTS.format(gain=recipe.gain)
    inputs = "".join(
        f'        "{name}": {_input(value, recipe.dtype)},\n' for name, value in recipe.inputs.items()
    )
    return _joined(
        header + _pretrained(recipe),
        "" if recipe.pretrained else _make_config(recipe),
        f"def make_model():\n{build}    return model.eval()\n",
        f"def make_inputs():\n    return {{\n{inputs}    }}\n",
        *_generate(recipe, "torch.tensor(rows, device=tensor.device)"),
    )


def mindone_file(recipe: Recipe) -> str:
    casts = recipe.dtype != "float32" or bool(recipe.pretrained)
    generation = _generate(recipe, "ms.tensor(rows, dtype=tensor.dtype)")
    imports = [("mindone.transformers", "modeling_utils"), (recipe.config_module, recipe.config)]
    if recipe.has_generation_config:
        imports.append(("transformers", "GenerationConfig"))
    header = (
        f'"""mindone\'s port of {recipe.model}."""\n\n'
        + ("import mindspore as ms\n" if casts or len(generation) > 1 else "")
        + _imports(imports)
        + "\ntry:\n"
        + _imports([("mindone.transformers", recipe.model)], "    ")
        + "except ImportError:  # mindone does not export every class that it has\n"
        + _imports([(f"mindone.transformers.{recipe.model_module}", recipe.model)], "    ")
    )
    build = _WITHOUT_INITIALISATION.format(call=_call(f"        model = {recipe.model}", ["make_config()"]))
    if casts:
        build += f"    model.to(ms.{recipe.dtype})\n"
    if recipe.pretrained and recipe.dtype != "float32":
        kept = "*(model._keep_in_fp32_modules or []), " if recipe.dtype == "float16" else ""
        build += _KEPT_IN_FLOAT32.format(kept=kept)
    if recipe.has_generation_config:
        build += "    model.generation_config = GenerationConfig.from_pretrained(PRETRAINED)\n"
    return _joined(
        header + _pretrained(recipe),
        _make_config(recipe),
        f"def make_model():\n{build}    model.set_train(False)\n    return model\n",
        *generation,
    )


_SCALED_WEIGHTS = """\
    # The usual initialisation suits a wide model. In this one, it would let activations vanish.
    for weight in model.parameters():
        if weight.requires_grad and weight.ndim > 1:
            fan_in = weight.numel() // weight.shape[0]
            torch.nn.init.normal_(weight, std=({gain} / fan_in) ** 0.5)
"""
_WITHOUT_INITIALISATION = """\
    # Every weight is copied from PyTorch, so none is initialised. That also skips the tying.
    modeling_utils._init_weights = False
    try:
{call}\
    finally:
        modeling_utils._init_weights = True
    model.tie_weights()
"""
_KEPT_IN_FLOAT32 = """\
    # from_pretrained keeps these in float32.
    kept = {{{kept}*(model._keep_in_fp32_modules_strict or [])}}
    for name, weight in model.parameters_and_names():
        if kept.intersection(name.split(".")):
            weight.set_dtype(ms.float32)
"""
_PAD_LEFT = '''\
def pad_left(tensor, mask):
    """A decoder goes on from the last position, so the padding must come first."""
    lengths = [sum(row) for row in mask.tolist()]
    rows = [row[length:] + row[:length] for row, length in zip(tensor.tolist(), lengths)]
    return {tensor}
'''


def _generate(recipe: Recipe, tensor: str) -> list[str]:
    if not recipe.generates:
        return []
    pads_left = "attention_mask" in recipe.inputs and "decoder_input_ids" not in recipe.inputs
    prompt = [
        f'{name}=pad_left(inputs["{name}"], inputs["attention_mask"])'
        if pads_left and name in ("input_ids", "attention_mask")
        else f'{name}=inputs["{name}"]'
        for name, value in recipe.inputs.items()
        if not isinstance(value, bool) and not name.startswith(("decoder_", "encoder_", "token_type"))
    ]
    settings = [
        f"max_new_tokens={NEW_TOKENS}",
        "do_sample=False",
        "num_beams=1",
        "use_cache=True",
        "eos_token_id=None",
        f"pad_token_id={recipe.padding_id}",
        "return_dict_in_generate=True",
        "output_logits=True",
    ]
    generate = "def generate(model, inputs):\n" + _call("    return model.generate", [*prompt, *settings])
    return [_PAD_LEFT.format(tensor=tensor), generate] if pads_left else [generate]


def _make_config(recipe: Recipe) -> str:
    if recipe.pretrained:
        call = _call(
            f"    return {recipe.config}.from_pretrained", ["PRETRAINED", 'attn_implementation="eager"']
        )
    else:
        keywords = [f"{name}={_literal(value, 8, len(name) + 1)}" for name, value in recipe.keywords.items()]
        call = _call(f"    return {recipe.config}", keywords)
    return f"def make_config():\n{call}"


def _pretrained(recipe: Recipe) -> str:
    if not recipe.pretrained:
        return ""
    line = f"PRETRAINED = {recipe.pretrained!a}"
    if len(line) <= _COLUMNS:
        return f"\n{line}\n"
    pieces = [""]
    for character in recipe.pretrained:
        if len(f"    {pieces[-1] + character!a}") > _COLUMNS:
            pieces.append("")
        pieces[-1] += character
    return "\nPRETRAINED = (\n" + "".join(f"    {piece!a}\n" for piece in pieces) + ")\n"


def _input(value: Any, dtype: str) -> str:
    if isinstance(value, Normal):
        return f"torch.randn{value.shape}" + ("" if dtype == "float32" else f".to(torch.{dtype})")
    if isinstance(value, list):
        rows = "".join(f"            {_literal(row, 12)},\n" for row in value)
        return f"torch.tensor([\n{rows}        ])"
    return repr(value)


def _literal(value: Any, indent: int, taken: int = 0) -> str:
    """A value on a line with this indent, of which `taken` further columns are in use."""
    if isinstance(value, str):
        return json.dumps(value)
    if isinstance(value, dict):
        items = [f'"{name}": {_literal(item, indent + 4, len(name) + 4)}' for name, item in value.items()]
        return _bracketed("{", items, "}", indent, taken)
    if isinstance(value, (list, tuple)):
        return _bracketed("[", [_literal(item, indent + 4) for item in value], "]", indent, taken)
    return repr(value)


def _bracketed(opening: str, items: list[str], closing: str, indent: int, taken: int = 0) -> str:
    line = opening + ", ".join(items) + closing
    if "\n" not in line and indent + taken + len(line) < _COLUMNS:
        return line
    return (
        opening + "\n" + "".join(f"{' ' * (indent + 4)}{item},\n" for item in items) + " " * indent + closing
    )


def _call(start: str, arguments: list[str]) -> str:
    indent = len(start) - len(start.lstrip())
    return start + _bracketed("(", arguments, ")", indent, len(start) - indent) + "\n"


def _imports(imports: list[tuple[str, str]], indent: str = "") -> str:
    """A statement for each module of these pairs of a module and a name."""
    text = ""
    for module in sorted({module for module, _ in imports}):
        names = sorted(name for source, name in imports if source == module)
        start = f"{indent}from {module} import "
        if len(line := start + ", ".join(names)) <= _COLUMNS:
            text += f"{line}\n"
        else:
            text += f"{start}(\n" + "".join(f"{indent}    {name},\n" for name in names) + f"{indent})\n"
    return text


def _joined(*parts: str) -> str:
    return "\n\n".join(part for part in parts if part)
