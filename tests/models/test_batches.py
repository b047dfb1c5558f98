"""What `make_inputs()` may return, and how a batch is divided between the model and its loss."""

import pytest

from difftest import UsageError
from difftest._models.worker.batches import batches_in, split


class Tensor:
    def __iter__(self):
        raise AssertionError("a tensor is no list of batches")


X, Y, Z = Tensor(), Tensor(), Tensor()


def one(x): ...
def two(x, mask=None): ...
def named(input_ids, **others): ...


def batches(given, forward):
    return list(batches_in(given, forward, lambda value: isinstance(value, Tensor)))


@pytest.mark.parametrize("given", [X, (X, Y), [X, Y], {"x": X}, [X, (Y, Z)], [[X, Y], [Z]], 3, "text", []])
def test_one_call(given):
    assert batches(given, two) == [given]


@pytest.mark.parametrize("given", [[(X,), (Y,)], [{"x": X}], [(X,), {"x": Y}], [[X], [Y], [Z]]])
def test_a_list_of_batches(given):
    assert batches(given, two) == given


def test_anything_else_that_can_be_iterated_gives_batches():
    assert batches(iter([X, [Y, Z]]), two) == [X, [Y, Z]]


@pytest.mark.parametrize(
    ("batch", "forward", "labels", "parts"),
    [
        ([X, Y], two, [], ((X, Y), {}, ())),
        ([X, Y], two, ["target"], ((X,), {}, (Y,))),
        ((X, Y, Z), one, ["boxes", "classes"], ((X,), {}, (Y, Z))),
        (X, one, ["clean"], ((X,), {}, (X,))),
        ({"y": Y, "x": X}, one, ["y"], ((), {"x": X}, (Y,))),
        ({"x": X, "label": Y}, one, ["target"], ((), {"x": X}, (Y,))),
        ({"input_ids": X, "mask": Y}, named, ["input_ids"], ((), {"input_ids": X, "mask": Y}, (X,))),
        ({"input_ids": X, "labels": Y}, named, [], ((), {"input_ids": X, "labels": Y}, ())),
    ],
)
def test_the_loss_gets_its_labels_and_the_model_the_rest(batch, forward, labels, parts):
    assert split(batch, forward, labels)[:3] == parts


@pytest.mark.parametrize("batch", [(X,), {"x": X, "a": Y}])
def test_a_batch_without_the_labels_is_refused(batch):
    with pytest.raises(UsageError, match="loss takes boxes, classes, and a batch has"):
        split(batch, one, ["boxes", "classes"])
