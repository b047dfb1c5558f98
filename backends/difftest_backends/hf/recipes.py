"""Finds a config and inputs with which a class runs on PyTorch, by running the file that they would give."""

from __future__ import annotations

import copy
import importlib
import inspect
import io
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from difftest.adapter import ModelRequest
from difftest_backends.hf import inputs
from difftest_backends.hf.architectures import Architecture
from difftest_backends.hf.files import NEW_TOKENS, Recipe, torch_file
from difftest_backends.hf.tiny_config import FIRST_WORD, SIZES, tiny_config

_MOST_WEIGHTS = 5_000_000
_FAINT = 0.05  # the largest logit of a model whose activations vanish


def working_recipe(architecture: Architecture, request: ModelRequest) -> Recipe:
    """The first recipe with which the model runs and generates, or else the first with which it runs."""
    without_generation = None
    errors: list[Exception] = []
    with _isolated():
        try:
            for recipe in _recipes(architecture, request, errors):
                try:
                    largest, generated = _tried(recipe)
                except Exception as error:
                    errors.append(error)
                    continue
                # A long chain of ReLUs with no normalisation halves the variance at each.
                if largest < _FAINT and architecture.task == "IMAGE_CLASSIFICATION":
                    recipe = recipe._replace(gain=2)
                if generated or not recipe.generates:
                    return recipe
                without_generation = without_generation or recipe._replace(generates=False)
        except Exception as error:
            errors.append(error)
    if without_generation:
        return without_generation
    what = f"from {request.pretrained!r}" if request.pretrained else "with a tiny config"
    reason = " ".join(f"{type(errors[-1]).__name__}: {errors[-1]}".split())[:300]
    raise ValueError(f"{architecture.name} does not run on PyTorch {what}. {reason}") from errors[-1]


def _recipes(architecture: Architecture, request: ModelRequest, errors: list[Exception]) -> Iterator[Recipe]:
    transformers = importlib.import_module("transformers")
    model_class, config_class = architecture.model_class(), architecture.config_class()
    exported = getattr(transformers, config_class.__name__, None) is config_class
    generates = architecture.task.endswith("CAUSAL_LM") and model_class.can_generate()
    configs = (
        _pretrained(architecture, request.pretrained) if request.pretrained else _tiny(architecture, errors)
    )
    for keywords, config in configs:
        for candidate in inputs.candidates(architecture, config):
            yield Recipe(
                model=architecture.name,
                model_module=model_class.__module__.partition(".")[2],
                config=config_class.__name__,
                config_module="transformers" if exported else config_class.__module__,
                keywords=keywords,
                inputs=candidate,
                padding_id=inputs.padding_id(config),
                generates=generates,
                dtype=request.dtype,
                pretrained=request.pretrained,
                has_generation_config=generates and _has_generation_config(request.pretrained),
            )


def _tiny(architecture: Architecture, errors: list[Exception]) -> Iterator[tuple[dict[str, Any], Any]]:
    config_class = architecture.config_class()
    # A config with no default joins parts of any type. They are then BERT, as in its documentation.
    parts = config_class.sub_configs if config_class.has_no_defaults_at_init else {}
    default = config_class(**{name: {"model_type": "bert"} for name in parts})
    seen = []
    for sizes in SIZES:
        keywords = {
            **tiny_config(default, sizes),
            **_for_task(architecture, default),
            "attn_implementation": "eager",
        }
        if "decoder" in parts:
            keywords["decoder"].update(is_decoder=True, add_cross_attention=True)
        if keywords in seen:
            continue
        seen.append(copy.deepcopy(keywords))
        try:
            config = config_class(**copy.deepcopy(keywords))
        except Exception as error:
            errors.append(error)
            continue
        # Not every config hands its choice of attention on to its parts.
        for name, part in keywords.items():
            if (
                isinstance(part, dict)
                and getattr(getattr(config, name), "_attn_implementation", "eager") != "eager"
            ):
                part["attn_implementation"] = "eager"
        yield keywords, config


def _for_task(architecture: Architecture, default: Any) -> dict[str, Any]:
    source = inspect.getsource(importlib.import_module(architecture.model_class().__module__))
    # The code may read a token's id that the config does not declare, with a default beyond the tiny vocabulary.
    undeclared = re.findall(r'getattr\(config, "(\w+_token_(?:id|index))", \d', source)
    keywords: dict[str, Any] = {name: FIRST_WORD + number for number, name in enumerate(undeclared)}
    if architecture.task == "IMAGE_CLASSIFICATION":
        keywords["num_labels"] = 7
    # An encoder's code serves as a decoder only when its config says so.
    if architecture.task == "CAUSAL_LM" and not default.is_encoder_decoder and "config.is_decoder" in source:
        keywords["is_decoder"] = True
        if getattr(default, "attention_type", "") == "block_sparse":  # which is never causal
            keywords["attention_type"] = "original_full"
    return keywords


def _pretrained(architecture: Architecture, pretrained: str) -> Iterator[tuple[dict[str, Any], Any]]:
    transformers = importlib.import_module("transformers")
    stored = transformers.AutoConfig.from_pretrained(pretrained, trust_remote_code=False)
    config_class = architecture.config_class()
    # Transformers would only warn, and leave every weight random.
    if stored.model_type not in (*architecture.model_types, config_class.model_type):
        raise ValueError(f"that is a model of type {stored.model_type}, and not {config_class.model_type}")
    yield {}, config_class.from_pretrained(pretrained)


def _has_generation_config(pretrained: str) -> bool:
    if not pretrained:
        return False
    try:
        importlib.import_module("transformers").GenerationConfig.from_pretrained(pretrained)
    except OSError:
        return False
    return True


def _tried(recipe: Recipe) -> tuple[float, bool]:
    """Raises unless the model gives finite logits. Returns the largest, and whether the model also generates."""
    import torch

    file: dict[str, Any] = {}
    exec(compile(torch_file(recipe), f"<{recipe.model}>", "exec"), file)
    torch.manual_seed(0)
    with _at_most(float("inf") if recipe.pretrained else _MOST_WEIGHTS):
        model = file["make_model"]()
    with torch.no_grad():
        largest = float(model(**file["make_inputs"]())[0].abs().max())
    if not math.isfinite(largest):
        raise ValueError("its output is not finite")
    if not recipe.generates:
        return largest, False
    try:
        logits = file["generate"](model, file["make_inputs"]()).logits
        return largest, len(logits) == NEW_TOKENS and not any(step.isnan().any() for step in logits)
    except Exception:
        return largest, False


@contextmanager
def _at_most(limit: float) -> Iterator[None]:
    """Stops the building of a model that the rules have left large, before it fills the memory."""
    import torch

    total = 0

    def count(module: Any, name: str, weight: Any) -> None:
        nonlocal total
        total += weight.numel()
        if total > limit:
            raise ValueError(f"the rules leave it with over {limit:,} weights")

    with torch.nn.modules.module.register_module_parameter_registration_hook(count):
        yield


@contextmanager
def _isolated() -> Iterator[None]:
    """Trials print nothing, and leave the random generator as it was."""
    import torch

    logging = importlib.import_module("transformers.utils.logging")
    verbosity = logging.get_verbosity()
    logging.set_verbosity(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), redirect_stdout(io.StringIO()), torch.random.fork_rng(devices=[]):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.set_verbosity(verbosity)
