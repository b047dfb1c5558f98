"""The layout of scripts, the changes that make them plain, and the tolerances that they assert."""

import ast

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from difftest._compare.closeness import separating
from difftest._source.formatting import comment, formatted, remark
from difftest._source.rewriting import inlined, substituted
from difftest._source.scripts import needed_settings


def test_one_statement_a_line_and_nothing_that_is_not_used():
    source = "import numpy as np, math; import os.path\nspare = lambda x: math.sin(x)\nf = lambda x: np.abs(x); y = f(1)"
    assert formatted(source) == "import numpy as np\n\n\ndef f(x):\n    return np.abs(x)\n\n\ny = f(1)\n"


def test_an_import_stays_for_a_submodule_that_is_used_or_for_its_comment():
    source = "import mindspore as ms, mindspore.scipy\nimport plugin  # It adds a device.\n"
    assert "scipy" not in formatted(source + "ms.ops") and "plugin" in formatted(source + "ms.ops")
    assert "import mindspore.scipy" in formatted(source + "ms.scipy.linalg")


def test_a_long_list_fills_its_lines():
    numbers = [round(-1.2345 * index, 4) for index in range(300)]
    text = formatted(f"x = {numbers}")
    assert max(map(len, text.splitlines())) <= 100 and len(text.splitlines()) < 50
    assert ast.literal_eval(text.partition("=")[2].strip()) == numbers


def test_a_remark_follows_its_statement_if_it_fits_and_else_precedes_it():
    assert formatted(f"{remark('gives 1')}\nx = 1") == "x = 1  # gives 1\n"
    assert formatted(f"{remark('gives 1')}\n{'x' * 90} = 1").startswith("# Gives 1.\nxxx")


@pytest.mark.parametrize("text", ["a\nimport os", "coding: rot13", "\x1b[2J\0", "word " * 60])
def test_text_in_a_comment_stays_a_comment(text):
    source = formatted(f"{remark(text)}\nx = 1").encode()
    assert len(ast.parse(comment(text).encode() + b"\n" + source).body) == 1


def test_names_change_and_strings_attributes_and_comments_do_not():
    source = "def f(x0):\n    return x0.x0 + g('é x0', x0=grads[1])  # x0\ny = f(to_numpy(to_numpy(x0)))"
    renamed = substituted(source, {"x0": "x", "f": "forward", "grads[1]": "gradient"})
    assert inlined(renamed, "to_numpy", "{}.numpy()".format) == (
        "def forward(x):\n    return x.x0 + g('é x0', x0=gradient)  # x0\ny = forward(x.numpy().numpy())"
    )


@pytest.mark.parametrize("needed", ["", "a", "c", "bd", "abcd"])
def test_a_script_keeps_only_the_settings_that_it_needs(needed):
    assert "".join(needed_settings("abcd", lambda kept: set(needed) <= set(kept))) == needed


def test_no_settings_help_a_script_that_never_fails():
    assert needed_settings("abcd", lambda kept: False) is None


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.floats(-1e30, 1e30), st.floats(1e-15, 0.05), st.floats(1.5, 1e6))
def test_a_tolerance_fails_the_wrong_value_and_passes_each_right_one(right, share, factor):
    allowed = max(abs(right), 1e-30) * share
    close = separating(
        np.array([right + factor * allowed]), np.array([right]), np.array([allowed]), "float64"
    )
    assert not close.holds(np.array([right + factor * allowed])).all()
    assert close.holds(np.array([right - 0.8 * allowed, right, right + 0.8 * allowed])).all()


def test_a_repeated_import_is_dropped_but_not_from_a_function():
    source = "import mindspore as ms\ndef f():\n    import mindspore as ms\n    return ms\n"
    text = formatted(f"{source}import mindspore as ms\nprint(f, ms)")
    assert (text.count("import mindspore"), text.count("    import mindspore")) == (2, 1)
