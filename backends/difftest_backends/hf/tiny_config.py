"""Rules that make a config tiny. They know fields by their names and relations, and know no model."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

VOCABULARY = 67
FIRST_WORD = 10  # the ids below are left to special tokens, and so are the last few
LAST_WORD = 56
WINDOW = 4
MEDIA_TOKENS = 4  # how many tokens of a text stand for its image or its sound
_MOST_LAYERS = 5


class Sizes(NamedTuple):
    """The sizes that other fields follow from. They differ from each other, so that one is not mistaken for another."""

    width: int = 48
    heads: int = 6
    key_heads: int = 2
    head_width: int = 16  # not width / heads, where the config has a field for it
    oblong: bool = True  # the config's image is not square
    depth: int = 1  # of a stage
    chunk: int = WINDOW
    names_rope: bool = False  # the config says that its rotary embedding is the usual one


# What is tried in turn. Each gives up something that a model may not allow.
SIZES = (
    Sizes(),
    Sizes(oblong=False),
    Sizes(head_width=8, oblong=False),
    Sizes(head_width=8, key_heads=6, oblong=False),
    Sizes(width=32, heads=4, head_width=8, oblong=False),
    Sizes(width=32, heads=4, head_width=8, key_heads=4, oblong=False),
    Sizes(head_width=8, oblong=False, depth=3, names_rope=True),
    Sizes(width=128, heads=4, head_width=32, oblong=False, chunk=16),
)

# Features that are off or rare by default, and that a model of two layers should still have.
# `use_sliding_window` stays off, as in the published checkpoints. A port may refuse it, and nothing would be compared.
_FEATURES: Mapping[str, Any] = {
    r"relative_attention|use_relative_position_bias": True,
    r"pos_att_type": ["p2c", "c2p"],
    r"clip_qkv": 2.0,
    r"num_kv_shared_layers": 0,
    r"sliding_window(_size)?": WINDOW,
    r"max_window_layers|first_k_dense_replace|(attn|expert)_layer_offset": 1,
    r"(attn|expert)_layer_period|sliding_window_pattern|global_attn_every_n_layers|no_rope_layer_interval": 2,
    r"interleave_moe_layer_step|(en|de)coder_sparse_step": 2,
    r"attn_layer_indices|full_attn_idxs|global_attn_indexes": [1],
    r"use_mamba_kernels|reference_compile": False,
}
_LAYERS = r"(.*_)?(num|n)_(hidden_|encoder_|decoder_)?layers?|(.*_)?(en|de)coder_layers|num_blocks"
_WIDTH = r"hidden_size|d_model|n_embd|dim|emb_dim|embed_dim|embedding_dim|d_embed|d_latents"
_CHANNELS = r"(.*_)?hidden_sizes|embed_dims?|(.*_)?channels|base_attn_unit_dims"
_DEPTHS = r"depths?|num_block_repeats|n_attn_blocks|stage_num_blocks"
_WIDTH_FACTOR = r"(depth|width)_multiplier|width_coefficient"
# A size that is None usually follows from others. These are needed, or turn a feature on.
_NEEDED = r"vocab_size|head_dim|num_key_value_heads|num_experts_per_tok|n_(routed|shared)_experts|n_group|topk_group"


def _limits(sizes: Sizes) -> dict[str, int]:
    """The largest value of each integer field. The first pattern that matches holds."""
    return {
        r"type_vocab_size|task_type_vocab_size": 3,
        r"(.*_)?vocab(_size)?(_per_layer_input)?": VOCABULARY,
        _WIDTH + "|hidden_size_global": sizes.width,
        r"word_embed_proj_dim|(input_)?embedding_size|entity_emb_size|pooler_output_size": 24,
        r"(.+_)(hidden_size|embed_dim|embedding_size)|lru_width|(.*_)?(output|projection|projector_input)_dim": 40,
        r"(moe|shared|shared_expert)_intermediate_size|expert_ffn_hidden_size": 20,
        r".*_out_channel|(output|.*_conv)_channels": 24,
        r"decoder_ffn_dim": 40,
        r"(.*_)?intermediate_size(_mlp)?|(.*_)?ffn_dim|d_?ff|dim_ff|[dn]_inner|feed_forward_size|(hidden|mlp)_dim": 56,
        r"d_ext|d_spout|intra_bottleneck_size|hidden_size_per_layer_input|shared_representation_size": 24,
        r"(num_)?decoder_attention_heads": 4,
        r"num_cross_attention_heads": 1,  # what it attends to may have any width
        r"mamba_n_heads|n_mamba_heads|linear_num_value_heads": 4,
        r"num_key_value_heads|num_kv_heads|kv_n_heads|linear_num_key_heads": sizes.key_heads,
        r"(num_|n_)?(.*_)?attention_heads|(num|n)_heads?": sizes.heads,
        r"head_dim|d_kv|d_head|dim_head|kv_channels|attention_head_size": sizes.head_width,
        r"qk_rope_head_dim|linear_key_head_dim|(mamba_d_state|state_size)": 8,
        r"(v|qk_nope|linear_value)_head_dim|query_pre_attn_scalar": 12,
        r"rotary_dim": 4,
        r"q_lora_rank": 20,
        r"kv_lora_rank": 16,
        r"(adapter|laurel)_rank|num_latents|num_global_tokens|prompt_length": 5,
        r"(moe_)?num_(local_)?experts|n_routed_experts": 4,
        r"num_experts_per_tok|moe_k|moe_top_?k|zero_expert_num|n_group|(mamba_)?n_?groups": 2,
        r"topk_group|n_shared_experts|num_sparse_(en|de)coder_layers|num_random_blocks": 1,
        r"num_feedforward_networks|num_self_attends_per_block|num_switch_layers|downsample_rate": 2,
        r"(mamba_)?chunk_size": sizes.chunk,
        r"(attention_)?window(_size)?|local_attention|attention_chunk_size|(global_)?block_size": WINDOW,
        r"local_attn_chunk_length|num_conv_pos_embeddings|block_multiple_of": WINDOW,
        r"local_radius": 3,
        # An input within one chunk is not hashed, which would draw random numbers.
        r"lsh_attn_chunk_length": 20,
        r"mm_tokens_per_image|image_seq_length": MEDIA_TOKENS,
        r"num_codebooks": 2,
        r"num_patches": 16,
        r"(relative|relative_attention|position_bias)_max_distance": 12,
        r"original_max_position_embeddings": 32,
        r"(.*_)?max_(.*_)?position(_embedding)?s|n_positions|n_ctx|max_seq_len|context_length": 64,
        r"num_mel_bins": 10,
    }


def _lookup(rules: Mapping[str, Any], name: str) -> Any:
    return next((value for pattern, value in rules.items() if re.fullmatch(pattern, name)), None)


def _is_config(value: Any) -> bool:
    return hasattr(value, "to_dict")


def _declared(config_class: Any) -> dict[str, Any]:
    """The fields of a config with their declared defaults, without those that all configs have."""
    own = [base for base in config_class.__mro__[:-1] if base.__name__ != "PretrainedConfig"]
    return {
        name: parameter.default
        for base in reversed(own)
        if "__init__" in vars(base)
        for name, parameter in list(inspect.signature(base.__init__).parameters.items())[1:]
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    }


def _named(fields: Mapping[str, Any], pattern: str) -> list[str]:
    return [name for name in fields if re.fullmatch(pattern, name)]


def _is_list(value: Any, kind: type) -> bool:
    return isinstance(value, (list, tuple)) and bool(value) and all(type(item) is kind for item in value)


def tiny_config(default: Any, sizes: Sizes) -> dict[str, Any]:
    """The keywords that make a tiny config of the class of `default`. A config within it is a dict."""
    declared = _declared(type(default))
    values = {name: getattr(default, name, given) for name, given in declared.items()}
    values.update({name: getattr(default, name, None) for name in default.sub_configs})
    features = _features(default, declared)
    if _named(values, _WIDTH_FACTOR) or any(
        _is_list(values[name], int) for name in _named(values, _CHANNELS + "|depths")
    ):
        keywords = _stages(values, sizes)
    else:
        keywords = {**_integers(declared, values, sizes), **features, **_images(values, sizes)}
        keywords.update(_related(declared, values, keywords, sizes))
        keywords.update(_layers(type(default), declared, features))
    keywords.update(_factors(values))
    keywords.update(_special_tokens(default, values))
    for name, value in values.items():
        part_class = default.sub_configs.get(name)
        if value is None and part_class and part_class.__name__ != "AutoConfig":
            value = part_class()
        if _is_config(value):
            keywords[name] = tiny_config(value, sizes)
            # The outer config looks such a part up by its type.
            if part_class is not type(value) and value.model_type:
                keywords[name]["model_type"] = value.model_type
    ordered = {name: keywords[name] for name in declared if name in keywords}
    return {
        name: value
        for name, value in {**ordered, **keywords}.items()
        if name not in declared or value != declared[name]
    }


def _features(default: Any, declared: Mapping[str, Any]) -> dict[str, Any]:
    # A config may take a field among its other keywords, and keep it as a private attribute.
    names = [*declared, *(name[1:] for name in vars(default) if name.startswith("_"))]
    features = {name: value for name in names if (value := _lookup(_FEATURES, name)) is not None}
    if "mamba_d_state" in declared and getattr(default, "layer_types", ()) is None:
        features["layer_types"] = ["mamba", "attention"]
    return features


def _integers(declared: Mapping[str, Any], values: Mapping[str, Any], sizes: Sizes) -> dict[str, Any]:
    limits = _limits(sizes)
    keywords = {}
    for name, given in declared.items():
        limit = _lookup(limits, name)
        if limit is None:
            continue
        if type(given) is int and given > 0:
            # Fewer experts or heads than the limit would not reach their code, and fewer of anything else do.
            keywords[name] = limit if re.search(r"(experts|top_?k|heads?)$", name) else min(given, limit)
        elif given is None and re.fullmatch(_NEEDED, name):
            keywords[name] = limit
    return keywords


def _related(
    declared: Mapping[str, Any], values: Mapping[str, Any], keywords: Mapping[str, Any], sizes: Sizes
) -> dict[str, Any]:
    """The fields that must fit others."""
    related: dict[str, Any] = {}
    width = next((values[name] for name in _named(values, _WIDTH)), None)
    # A second width that equals the model's by default may have to.
    for name in _named(keywords, r".*(hidden_size|embed.*|output_dim|lru_width)"):
        if values[name] == width and not re.search("position|ffn", name):
            related[name] = sizes.width
    if "kv_lora_rank" in values:  # latent attention has no groups, and its rotary part is its `head_dim`
        related["num_key_value_heads"] = sizes.heads
        related.update(dict.fromkeys(_named(values, "head_dim"), keywords["qk_rope_head_dim"]))
    # The heads of a state-space layer divide its inner width.
    inner = sizes.width * int(values.get("mamba_expand") or values.get("expand") or 1)
    if "mamba_d_ssm" in values:
        related["mamba_d_ssm"] = inner
    if "mamba_d_head" in values:
        related["mamba_d_head"] = inner // keywords["mamba_n_heads"]
    if "expand" in values and "head_dim" in values:
        related["head_dim"] = inner // keywords["num_heads"]
    if "num_random_blocks" in values:  # sparse attention needs an input of over seven blocks
        related["block_size"] = 2
    if "axial_pos_shape" in values:
        related.update(axial_pos_shape=[4, 16], axial_pos_embds_dim=[8, sizes.width - 8])
    if _named(values, ".*_max_distance"):
        related.update(dict.fromkeys(_named(values, "(.*_)?num_buckets"), 8))
    if "num_mel_bins" in values and "max_source_positions" in values:
        # A text gets one token for two positions of the sound, be they pooled or stacked.
        related["max_source_positions"] = 2 * MEDIA_TOKENS
        related.update(dict.fromkeys(_named(values, "intermediate_size"), 2 * sizes.width))
    if "conv_dim" in values:
        related["conv_dim"] = [8] * len(values["conv_dim"])
    if sizes.names_rope and values.get("rope_scaling", ()) is None:
        related["rope_scaling"] = {"rope_type": "default"}
    if "cutoffs" in values:
        related["cutoffs"] = [VOCABULARY // 3, VOCABULARY // 2]
    if "languages" in values:
        related["default_language"] = values["languages"][0]
    return related


def _kinds(config: Any, count: int) -> dict[str, list[Any]]:
    """The lists that say of each layer what kind it is."""
    lists = {name: getattr(config, name, None) for name in [*vars(config), "layers_block_type"]}
    return {
        name: list(value)
        for name, value in lists.items()
        if isinstance(value, (list, tuple)) and len(value) == count > 2 and len(set(map(repr, value))) <= 3
    }


def _layers(config_class: Any, declared: Mapping[str, Any], features: Mapping[str, Any]) -> dict[str, Any]:
    """Two layers, or as many as it takes to have one of each kind."""
    counts = [name for name in _named(declared, _LAYERS) if type(declared[name]) is int]
    keywords: dict[str, Any] = {}
    count = 2
    if counts and "layer_types" not in features:
        lists = _kinds(config_class(**features), declared[counts[0]])
        lists = {name: kinds for name, kinds in lists.items() if type(declared.get(name)) is not int}
        kinds = list(zip(*lists.values()))
        firsts = [index for index, kind in enumerate(kinds) if kind not in kinds[:index]]
        if lists.keys() & declared.keys():
            chosen = firsts if len(firsts) > 1 else [0, 1]
            keywords = {name: [lists[name][index] for index in chosen] for name in lists if name in declared}
            count = len(chosen)
        elif firsts:
            count = min(max(count, firsts[-1] + 1), _MOST_LAYERS)
    for name in _named(declared, "block_types|attn_layers"):
        keywords[name] = list(dict.fromkeys(declared[name]))
    for name in _named(declared, "attention_types"):  # a pattern of kinds, and how often it is repeated
        keywords[name] = [[getattr(config_class(), name)[0][0], 1]]
    for name in _named(declared, "block_sizes"):
        keywords[name] = [1] * len(declared[name])
    return {
        **{name: min(count, declared[name]) if declared[name] < 2 else count for name in counts},
        **keywords,
    }


def _images(values: Mapping[str, Any], sizes: Sizes) -> dict[str, Any]:
    """An image of 5 by 3 patches, or of 5 by 5."""
    small = {"patch_size": 4, "image_size": [20, 12] if sizes.oblong else 20}
    return {name: value for name, value in small.items() if type(values.get(name)) is int}


def _stages(values: Mapping[str, Any], sizes: Sizes) -> dict[str, Any]:
    """For a network whose stages halve the image and widen it."""
    keywords: dict[str, Any] = {}
    factors = _named(values, _WIDTH_FACTOR)
    for name in factors:
        keywords[name] = 0.125
        if "hidden_dim" in values:
            keywords["hidden_dim"] = int(values["hidden_dim"] / values[name] * 0.125)
    channels = {
        name: values[name] for name in _named(values, _CHANNELS + "|dim") if values[name] and not factors
    }
    # Counts of channels keep their order and their equalities. Those of the image itself stay.
    counts = {count for value in channels.values() for count in ([value] if type(value) is int else value)}
    step = 8 if len(counts) < 8 else 4
    small = {count: 8 + step * rank for rank, count in enumerate(sorted(counts - {1, 2, 3, 4}))}
    for name, value in channels.items():
        keywords[name] = (
            small.get(value, value) if type(value) is int else [small.get(count, count) for count in value]
        )
    limits = {
        _DEPTHS: sizes.depth,
        r"num_(attention_)?heads|stage_numb_of_layers|mlp_ratios?|expand_ratios?": 2,
        r"key_dim|num_groups|groups_width|window_size": WINDOW,
        r"image_size": 64,
    }
    for name, value in values.items():
        limit = _lookup(limits, name)
        if limit and _is_list(value, int):
            keywords[name] = [min(item, limit) for item in value]
        elif limit and type(value) is int:
            keywords[name] = min(value, limit)
    if "window_size" in values:  # every second block shifts its windows, and the last stage needs a whole one
        keywords["depths"][0] = 2
        keywords["patch_size"] = 2
    if "resolution" in values:
        keywords["resolution"] = values["resolution"] * keywords["image_size"] // values["image_size"]
    # The gains of batch normalisation may be drawn from the initialiser's range, and would then stop every signal.
    keywords.update(dict.fromkeys(_named(values, "depth_coefficient|initializer_range"), 1.0))
    return keywords


def _factors(values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Constants whose defaults would hide their use, or the layers behind them."""
    for name, value in values.items():
        if type(value) is not float or re.fullmatch(_WIDTH_FACTOR, name):
            continue
        if re.fullmatch(r"layer_?scale_(init_)?value", name) and value > 0:
            yield name, 0.5
        elif re.search(r"soft_?cap", name):
            yield name, 3.0
        elif re.fullmatch(r".*_multiplier|logits_scaling|routed_scaling_factor", name) and value == 1:
            yield name, 0.75


def _special_tokens(default: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """Ids that lie within the tiny vocabulary, and are no word of the input."""
    keywords: dict[str, Any] = {}
    spare = iter(range(VOCABULARY - 1, LAST_WORD, -1))
    moved: dict[int, int] = {}
    usual = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    for name in _named(values, r".*_token_(id|index)"):
        value = values[name][0] if _is_list(values[name], int) else values[name]
        if type(value) is int and value >= FIRST_WORD:
            if value not in moved:
                moved[value] = usual[name] if name in usual else next(spare)
            keywords[name] = moved[value]
        elif value is None and re.fullmatch(r"(mask|audio|image)_token_id", name):
            keywords[name] = next(spare)
    if default.pad_token_id is None and ("mask_token_id" in values or default.is_encoder_decoder):
        keywords["pad_token_id"] = 0
    if default.is_encoder_decoder and default.decoder_start_token_id is None:
        keywords["decoder_start_token_id"] = 0
    keywords.update({name: None for name in _named(values, r".*suppress_tokens") if values[name]})
    return keywords
