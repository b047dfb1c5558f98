"""Runs ports as a porter would, and so decides which mutants are slips. Nothing here uses difftest.

The right port and a mutant get the same weights, inputs and dropout masks. The mutant's *movement* is its largest
distance from the right port in any output, gradient, buffer or trained weight, as a multiple of the right port's own
error in that tensor. That error is the distance from PyTorch in float64, and at least half a unit in the last place.
"""

import functools
import io
import itertools
import sys
import tempfile
import types
from contextlib import redirect_stderr, suppress
from dataclasses import is_dataclass
from pathlib import Path

import mindspore as ms
import numpy as np
import torch
from mindspore import nn, ops

from slips.sources import sources_of, without_dropout

# A setting such as the weight decay shows only over many steps. An optimizer treats each weight by itself, so a
# few weights are enough.
_STEPS, _TRAINED = 100, 5
_NAMES = {
    "gamma": "weight",
    "beta": "bias",
    "embedding_table": "weight",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
_FOLDER = tempfile.TemporaryDirectory()
_SERIAL = itertools.count()
_draws = itertools.count()


def _dropped(x, p=0.5, training=True, shared_axes=0):
    if not training or not p:
        return x
    shape = (*x.shape[: x.ndim - shared_axes], *[1] * shared_axes)
    kept = np.random.default_rng(next(_draws)).random(shape) >= p
    return x * ms.Tensor(kept / (1 - p), x.dtype)


def start():
    """MindSpore's dropout does not repeat under one seed on a CPU, so in this process NumPy draws the masks."""
    # Beside NumPy 2, the first view that MindSpore 2.10 takes in a process raises.
    with suppress(SystemError), redirect_stderr(io.StringIO()):
        ms.Tensor([0.0]).reshape(1, 1)
    # A kernel's error would otherwise surface later, perhaps in the next port.
    ms.runtime.launch_blocking()
    torch.set_num_threads(1)
    dropout1d = ops.dropout1d

    def dropped_channels(x, p=0.5, training=True):
        dropout1d(x, p, training)  # raises for the ranks that MindSpore refuses
        return _dropped(x, p, training, 1)

    ops.dropout, ops.dropout1d = _dropped, dropped_channels
    nn.Dropout.construct = lambda self, x: _dropped(
        x, 1 - self.keep_prob if self.p is None else self.p, self.training
    )
    nn.Dropout2d.construct = lambda self, x: _dropped(x, 1 - self.keep_prob, self.training, 2)


def _imported(source):
    """The source goes through a file, where `ms.jit` looks for it."""
    path = Path(_FOLDER.name, f"user_{next(_SERIAL)}.py")
    path.write_text(source, encoding="utf-8")
    module = sys.modules[path.stem] = types.ModuleType(path.stem)
    module.__file__ = str(path)
    exec(compile(source, path, "exec"), vars(module))
    return module


def _tensors(output):
    parts = vars(output) if is_dataclass(output) else output
    parts = parts.values() if isinstance(parts, dict) else parts
    return list(parts) if isinstance(output, (tuple, dict)) or is_dataclass(output) else [output]


def _wide(tensor):
    return np.array(tensor.detach().numpy() if torch.is_tensor(tensor) else tensor.asnumpy(), "float64")


def _objective(user, output, tensor):
    if hasattr(user, "loss"):
        return user.loss(output)
    rng = np.random.default_rng(0)
    return sum(
        (part * tensor(rng.normal(size=part.shape).astype("float32"))).sum() for part in _tensors(output)
    )


def _parameters(model):
    """The port's weights and buffers, by PyTorch's names."""
    return {
        f"{path}.{_NAMES.get(name, name)}".lstrip("."): parameter
        for path, cell in model.cells_and_names()
        for name, parameter in cell._params.items()
        if parameter is not None
    }


class PlainModel:
    """One model in one dtype, with the weights and inputs of all its plain runs."""

    def __init__(self, name, dtype):
        net, self.port = sources_of(name, dtype)
        self.user, self.dtype = _imported(without_dropout(net)), dtype
        torch.manual_seed(0)
        model, inputs = self.user.make_model(), self.user.make_inputs()
        self.args, self.kwargs = ((), inputs) if isinstance(inputs, dict) else (inputs, {})
        self.training = model.training
        for tensor in model.state_dict().values():
            if tensor.is_floating_point() and tensor.min() == tensor.max() and tensor.max() in (0, 1):
                tensor += (torch.rand_like(tensor) - 0.5) * 0.4
        self.state = {name: tensor.numpy().copy() for name, tensor in model.state_dict().items()}
        self.weights = [name for name, _ in model.named_parameters()]
        self.paths = {path for path, _ in model.named_modules()}
        truth = self._on_pytorch(model.double())
        own = self._on_mindspore(without_dropout(self.port))
        sizes = {name: np.abs(values).max() for name, values in truth.items()}
        self.errors = {
            name: max(
                np.abs(own[name].reshape(values.shape) - values).max(), np.finfo(dtype).eps / 2 * sizes[name]
            )
            for name, values in truth.items()
        }
        self.sizes, self.right = sizes, self._on_mindspore(self.port)

    def _on_pytorch(self, model):
        def widened(tensor):
            return tensor.double() if tensor.is_floating_point() else tensor

        values, weights = {}, dict(model.named_parameters())
        for training in sorted({False, self.training}):
            output = model.train(training)(*map(widened, self.args), **self.kwargs)
            objective = _objective(self.user, output, torch.from_numpy)
            values |= {
                f"output {training} {n}": _wide(part) for n, part in enumerate([objective, *_tensors(output)])
            }
        objective.backward()
        values |= {f"gradient {name}": _wide(weight.grad) for name, weight in weights.items()}
        values |= {f"buffer {name}": _wide(part) for name, part in model.named_buffers() if "running" in name}
        self.gradients = {name: values[f"gradient {name}"] for name in self.weights[:_TRAINED]}
        if hasattr(self.user, "make_optimizer"):
            optimizer = self.user.make_optimizer([weights[name] for name in self.gradients])
            for gradients in self._steps():
                for name, gradient in gradients.items():
                    weights[name].grad = torch.from_numpy(gradient).double()
                optimizer.step()
            values |= {f"trained {name}": _wide(weights[name]) for name in self.gradients}
        return values

    def _steps(self):
        """Gradients of the first step's sizes, which vary from step to step as those of different batches do."""
        rng = np.random.default_rng(0)
        for _ in range(_STEPS):
            yield {
                name: (gradient * rng.normal(0.5, 1, gradient.shape)).astype(self.state[name].dtype)
                for name, gradient in self.gradients.items()
            }

    def _made(self, user):
        model = user.make_model()
        parameters = _parameters(model)
        if parameters.keys() != {name for name in self.state if not name.endswith("num_batches_tracked")}:
            raise LookupError("its weights do not pair")
        for name, parameter in parameters.items():
            if parameter.shape != self.state[name].shape:
                raise LookupError("its weights do not pair")
            parameter.set_data(ms.Tensor(self.state[name].copy()))
        return model, parameters

    def _called(self, model):
        global _draws
        _draws = itertools.count()
        args = [ms.Tensor(tensor.numpy()) for tensor in self.args]
        return model(*args, **{name: ms.Tensor(tensor.numpy()) for name, tensor in self.kwargs.items()})

    def _on_mindspore(self, source, trains=True):
        user, values = _imported(source), {}
        model, parameters = self._made(user)

        def run():
            output = self._called(model)
            objective = _objective(user, output, ms.Tensor)
            parts = enumerate([objective, *_tensors(output)])
            values.update({f"output {model.training} {n}": _wide(part) for n, part in parts})
            return objective

        model.set_train(False)
        run()
        model.set_train(self.training)
        gradients = ms.grad(run, None, [parameters[name] for name in self.weights])()
        values |= {
            f"gradient {name}": _wide(part) for name, part in zip(self.weights, gradients, strict=True)
        }
        values |= {f"buffer {name}": _wide(part) for name, part in parameters.items() if "running" in name}
        if trains and hasattr(user, "make_optimizer"):
            names = {id(parameters[name]): name for name in self.gradients}
            optimizer = user.make_optimizer([parameters[name] for name in self.gradients])
            for step in self._steps():
                optimizer(tuple(ms.Tensor(step[names[id(weight)]]) for weight in optimizer.parameters))
            values |= {f"trained {name}": _wide(parameters[name]) for name in self.gradients}
        return values

    def movement(self, source, trains):
        """A number, or why the port gives none."""
        try:
            values = self._on_mindspore(source, trains)
        except Exception as error:
            return str(error) if type(error) is LookupError else "it raises"
        largest = 0.0
        for name, moved in values.items():
            if (
                name not in self.right
                or moved.shape != self.right[name].shape
                or not np.isfinite(moved).all()
            ):
                return np.inf
            if distance := np.abs(moved - self.right[name]).max():
                largest = max(largest, distance / max(self.errors[name], 1e-30))
        return float(largest)

    def is_sound(self):
        """Whether the right port still runs. Some errors leave MindSpore in a state in which later runs raise too."""
        return any(not isinstance(self.movement(self.port, False), str) for _ in range(2))

    def owners(self):
        """For each line of the right port, the path of the first cell to run among those that reach the line."""
        user, reached, order = _imported(self.port), {}, {}

        def trace(frame, event, _):
            if frame.f_code.co_filename != user.__file__:
                return None
            method = frame
            while method and "self" not in method.f_locals:
                method = method.f_back
            if event == "line" and method and isinstance(cell := method.f_locals["self"], nn.Cell):
                reached.setdefault(frame.f_lineno, []).append(id(cell))
                if method.f_code.co_name == "construct":
                    order.setdefault(id(cell), len(order))
            return trace

        sys.settrace(trace)
        try:
            model, _ = self._made(user)
            self._called(model.set_train(self.training))
        finally:
            sys.settrace(None)
        paths = {id(cell): path for path, cell in model.cells_and_names()}
        return {
            line: paths[min(cells, key=lambda cell: order.get(cell, np.inf))]
            for line, cells in reached.items()
        }

    def own_error(self):
        """The right port's largest error, as a share of the largest tensor of its kind."""
        kinds = {name: name.split()[0] for name in self.sizes}
        largest = {
            kind: max(self.sizes[name] for name in kinds if kinds[name] == kind) for kind in kinds.values()
        }
        return float(max(error / largest[kinds[name]] for name, error in self.errors.items()))


_plain_model = functools.lru_cache(1)(PlainModel)


def ask(model, dtype, method, *arguments):
    return getattr(_plain_model(model, dtype), method)(*arguments)
