"""The inputs of a model, chosen from what its `forward` takes and what its config says."""

from __future__ import annotations

import inspect
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

from difftest_backends.hf.architectures import Architecture
from difftest_backends.hf.tiny_config import FIRST_WORD, LAST_WORD

# No row has as much padding as a window is long, so every query sees a token.
_LENGTHS = (15, 13, 14)
_DECODER_LENGTHS = (6, 7, 5)
_IMAGES = 2


class Normal(NamedTuple):
    """A tensor of random numbers, in the model's dtype."""

    shape: tuple[int, ...]


# A value is `Normal`, a list that becomes a tensor of integers, or a plain value.
Inputs = dict[str, Any]


def candidates(architecture: Architecture, config: Any) -> Iterator[Inputs]:
    """Inputs that the model may take, those that reach more of its code first."""
    taken = inspect.signature(architecture.model_class().forward).parameters
    open_ended = any(parameter.kind is parameter.VAR_KEYWORD for parameter in taken.values())
    switches = {"use_cache": False} if "use_cache" in taken else {}
    if "return_dict" in taken or open_ended:
        switches["return_dict"] = True
    is_image = architecture.task == "IMAGE_CLASSIFICATION" and "input_ids" not in taken
    for inputs in (_images if is_image else _texts)(config, list(taken)):
        yield {**inputs, **switches}


def _tokens(lengths: tuple[int, ...], config: Any, seed: int) -> tuple[list[list[int]], list[list[int]]]:
    """Rows of ids with padding on the right, and their mask."""
    draw = random.Random(seed)
    mask = [[int(position < length) for position in range(max(lengths))] for length in lengths]
    return [
        [draw.randint(FIRST_WORD, LAST_WORD) if real else padding_id(config) for real in row] for row in mask
    ], mask


def padding_id(config: Any) -> int:
    return max(config.get_text_config().pad_token_id or 0, 0)


def _texts(config: Any, taken: list[str]) -> Iterator[Inputs]:
    ids, mask = _tokens(_LENGTHS, config, seed=0)
    inputs: Inputs = {"input_ids" if "input_ids" in taken else taken[1]: ids}
    if "attention_mask" in taken:
        inputs["attention_mask"] = mask
    if "decoder_input_ids" in taken:
        inputs["decoder_input_ids"], decoder_mask = _tokens(_DECODER_LENGTHS, config, seed=1)
        if "decoder_attention_mask" in taken:
            inputs["decoder_attention_mask"] = decoder_mask
    # Beside an image, token types say which tokens are the image's.
    if (
        "token_type_ids" in taken
        and "pixel_values" not in taken
        and getattr(config, "type_vocab_size", 2) > 1
    ):
        types = [
            [int(5 + row <= position < length) for position in range(len(ids[0]))]
            for row, length in enumerate(_LENGTHS)
        ]
        yield {**inputs, "token_type_ids": types}
    yield inputs


def _images(config: Any, taken: list[str]) -> Iterator[Inputs]:
    vision = getattr(config, "vision_config", config)
    name = "pixel_values" if "pixel_values" in taken else taken[1]
    channels = getattr(vision, "num_channels", 3)
    size = getattr(vision, "image_size", None) or 64
    height, width = (size, size) if isinstance(size, int) else size
    if height == width:
        yield {name: Normal((_IMAGES, channels, height, width * 3 // 2))}
    yield {name: Normal((_IMAGES, channels, height, width))}
