"""The inputs of a model, chosen from what its `forward` takes and what its config says."""

from __future__ import annotations

import inspect
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

from difftest_backends.hf.architectures import Architecture
from difftest_backends.hf.tiny_config import FIRST_WORD, LAST_WORD, MEDIA_TOKENS

# No row has as much padding as a window is long, so every query sees a token.
_LENGTHS = (15, 13, 14)
_DECODER_LENGTHS = (6, 7, 5)
_ENCODER_LENGTHS = (9, 7, 8)
_ROWS = len(_LENGTHS)
_IMAGES = 2  # not as many as an image has channels
_SAMPLES = 2000  # of a waveform


class Normal(NamedTuple):
    """A tensor of random numbers, in the model's dtype."""

    shape: tuple[int, ...]


# A value is `Normal`, a list that becomes a tensor of integers, or a plain value.
Inputs = dict[str, Any]


def candidates(architecture: Architecture, config: Any) -> Iterator[Inputs]:
    """Inputs that the model may take, those that reach more of its code first."""
    taken = inspect.signature(architecture.model_class().forward).parameters
    open_ended = any(parameter.kind is parameter.VAR_KEYWORD for parameter in taken.values())
    switches = {"return_dict": True} if "return_dict" in taken or open_ended else {}
    names = list(taken)[1:]
    if "input_values" in names:
        found: list[Inputs] = [{"input_values": Normal((_ROWS, _SAMPLES))}]
    elif architecture.task == "IMAGE_CLASSIFICATION" and "input_ids" not in names:
        found = list(_images(config, names))
    else:
        found = list(_texts(config, names))
    if "use_cache" in taken:
        yield from ({**inputs, "use_cache": False, **switches} for inputs in found)
    # Of those that take `use_cache`, a few run only with a cache.
    yield from ({**inputs, **switches} for inputs in found)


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
    plain: Inputs = {"input_ids" if "input_ids" in taken else taken[0]: ids, "attention_mask": mask}
    plain["decoder_input_ids"], plain["decoder_attention_mask"] = _tokens(_DECODER_LENGTHS, config, seed=1)
    plain = _only(taken, plain)
    further = _only(taken, {**_context(config, taken), **_media(config, taken, ids)})
    if further:
        yield {**plain, **further}
    yield plain
    if hasattr(config, "num_codebooks"):  # each row of the batch has a row of ids for each codebook
        lengths = tuple(length for length in _LENGTHS for _ in range(config.num_codebooks))
        yield {**plain, "input_ids": _tokens(lengths, config, seed=0)[0]}


def _only(taken: list[str], inputs: Inputs) -> Inputs:
    return {name: value for name, value in inputs.items() if name in taken}


def _marks(start: int, stop: int) -> list[list[int]]:
    """Ones on the tokens from `start` to `stop`, which lie one further to the right in each row."""
    return [
        [int(start + row <= position < min(stop + row, length)) for position in range(max(_LENGTHS))]
        for row, length in enumerate(_LENGTHS)
    ]


def _context(config: Any, taken: list[str]) -> Inputs:
    inputs: Inputs = {"global_attention_mask": _marks(0, 1)}
    # Beside an image, token types say which tokens are the image's.
    if "pixel_values" not in taken and getattr(config, "type_vocab_size", 2) > 1:
        inputs["token_type_ids"] = _marks(5, max(_LENGTHS))
    # A decoder that was taken from its encoder still has its cross-attention.
    if "decoder_input_ids" not in taken and hasattr(config, "decoder_ffn_dim"):
        inputs["encoder_hidden_states"] = Normal((_ROWS, max(_ENCODER_LENGTHS), config.hidden_size))
        inputs["encoder_attention_mask"] = _tokens(_ENCODER_LENGTHS, config, seed=0)[1]
    return inputs


def _media(config: Any, taken: list[str], ids: list[list[int]]) -> Inputs:
    """An image or a sound for each row of a text, and the tokens that stand for it."""
    sound = getattr(config, "audio_config", None)
    if "pixel_values" in taken and hasattr(config, "vision_config"):
        inputs: Inputs = {"pixel_values": Normal((_ROWS, *_image_shape(config.vision_config)))}
        token = getattr(config, "image_token_id", None)
    elif "input_features" in taken and sound is not None and hasattr(sound, "max_source_positions"):
        frames = 2 * sound.max_source_positions
        inputs = {"input_features": Normal((_ROWS, sound.num_mel_bins, frames))}
        if frames == 4 * MEDIA_TOKENS:
            inputs["feature_attention_mask"] = [[1] * frames] * _ROWS
        token = config.audio_token_id
    else:
        return {}
    if token is not None:
        inputs["token_type_ids"] = marks = _marks(1, 1 + MEDIA_TOKENS)
        inputs["input_ids"] = [
            [token if marked else word for word, marked in zip(*row)] for row in zip(ids, marks)
        ]
    return inputs


def _image_shape(config: Any) -> tuple[int, int, int]:
    size = getattr(config, "image_size", None) or 64
    height, width = (size, size) if isinstance(size, int) else size
    return getattr(config, "num_channels", 3), height, width


def _images(config: Any, taken: list[str]) -> Iterator[Inputs]:
    vision = getattr(config, "vision_config", config)
    name = "pixel_values" if "pixel_values" in taken else taken[0]
    channels, height, width = _image_shape(vision)
    if "spatial_shapes" in taken:  # the images come as patches, of which the second has fewer
        yield {
            name: Normal((_IMAGES, 15, channels * vision.patch_size**2)),
            "pixel_attention_mask": [[1] * 15, [1] * 12 + [0] * 3],
            "spatial_shapes": [[5, 3], [2, 6]],
        }
        return
    if height == width:
        yield {name: Normal((_IMAGES, channels, height, width * 3 // 2))}
    yield {name: Normal((_IMAGES, channels, height, width))}
