"""The rules behind `hf:` that need no Transformers. The configs here are made up, since the rules know no model."""

import ast

import pytest

from difftest_backends.hf.files import Recipe, mindone_file, torch_file
from difftest_backends.hf.inputs import Normal
from difftest_backends.hf.tiny_config import FIRST_WORD, LAST_WORD, VOCABULARY, WINDOW, Sizes, tiny_config


class Config:
    sub_configs = {}  # noqa: RUF012
    is_encoder_decoder = False
    pad_token_id = None


class Decoder(Config):
    def __init__(
        self,
        vocab_size=50_000,
        hidden_size=4096,
        num_hidden_layers=12,
        num_attention_heads=32,
        num_key_value_heads=None,
        sliding_window=None,
        layer_types=None,
        eos_token_id=49_999,
        image_token_id=49_000,
    ):
        vars(self).update({name: value for name, value in locals().items() if name != "self"})
        usual = "sliding" if sliding_window else "full"
        self.layer_types = layer_types or [usual if n % 6 < 5 else "full" for n in range(num_hidden_layers)]


class Stages(Config):
    def __init__(self, num_channels=3, in_channels=(64, 256), out_channels=(256, 1024), depths=(3, 9)):
        vars(self).update({name: value for name, value in locals().items() if name != "self"})


def test_a_tiny_decoder_has_grouped_heads_a_short_window_and_each_kind_of_layer():
    config = Decoder(**tiny_config(Decoder(), Sizes()))
    assert config.layer_types == ["sliding", "full"]
    assert config.num_hidden_layers == 2
    assert config.sliding_window == WINDOW
    assert 1 < config.num_key_value_heads < config.num_attention_heads


def test_special_tokens_are_in_the_vocabulary_and_are_no_words():
    config = Decoder(**tiny_config(Decoder(), Sizes()))
    assert config.vocab_size == VOCABULARY
    assert config.eos_token_id < FIRST_WORD
    assert LAST_WORD < config.image_token_id < VOCABULARY


def test_stages_keep_the_equalities_between_their_channels():
    assert tiny_config(Stages(), Sizes()) == {
        "in_channels": [8, 16],
        "out_channels": [16, 24],
        "depths": [1, 1],
    }


RECIPE = Recipe(
    model="Net",
    model_module="models.net.modeling_net",
    config="NetConfig",
    config_module="transformers",
    keywords={"part": {"sizes": list(range(40)), "kind": 'a "b"'}, "window": None},
    inputs={
        "input_ids": [[5, 6], [7, 0]],
        "attention_mask": [[1, 1], [1, 0]],
        "pixel_values": Normal((2, 3)),
    },
    padding_id=0,
    generates=True,
)


def defined(text, **names):
    """Runs a file's functions and constants, without its imports."""
    module = ast.parse(text)
    module.body = [node for node in module.body if isinstance(node, (ast.FunctionDef, ast.Assign))]
    exec(compile(module, "file", "exec"), names)
    return names


@pytest.mark.parametrize("write", [torch_file, mindone_file])
def test_a_file_holds_the_whole_config_within_100_columns(write):
    text = write(RECIPE)
    assert defined(text, NetConfig=dict)["make_config"]() == RECIPE.keywords
    assert max(map(len, text.splitlines())) <= 100


@pytest.mark.parametrize("write", [torch_file, mindone_file])
@pytest.mark.parametrize("name", ["a/b", '\'"""\nraise SystemExit #{x}\\', "/模型 \udcff" * 40])
def test_a_pretrained_name_stays_text(write, name):
    text = write(RECIPE._replace(pretrained=name, dtype="float16", has_generation_config=True))
    assert defined(text)["PRETRAINED"] == name
    assert max(map(len, text.splitlines())) <= 100
