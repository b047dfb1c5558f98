"""The stand-in for the result of a module that raised."""

import pytest

from difftest._models.worker.trees import tensors_in, with_fields, with_tensors


def test_an_objects_stand_in_gives_its_fields_in_every_way_also_once_one_is_replaced():
    output = with_tensors(with_fields({"loss": 1.0, "logits": 2.0}), {"[1]": 3.0})
    assert (output.loss, output["loss"], output[0]) == (1.0, 1.0, 1.0)
    assert (output.logits, output["logits"], output[-1], output[1:]) == (3.0, 3.0, 3.0, (3.0,))
    assert tensors_in(output, lambda item: isinstance(item, float)) == {"[0]": 1.0, "[1]": 3.0}
    with pytest.raises(AttributeError):
        output.attentions  # noqa: B018
