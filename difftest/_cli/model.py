"""`difftest model`."""

from typing import Annotated

import typer

from difftest._cli.flags import EARLIER, Given, Names, argument, option, switch, taking
from difftest._data.errors import UsageError

_MODELS = (
    "A file of plain PyTorch, with make_model() and make_inputs(). "
    "Or Hugging Face's model types, classes or globs, such as hf:llama hf:BertForMaskedLM 'hf:qwen*'."
)
_PORT = (
    "The port for a backend that cannot run PyTorch's code: a file, as in ms=port.py, or for hf: ms=mindone."
)
_EXPORT = "If the port agrees, write PyTorch's weights as its checkpoint, a .ckpt or .safetensors file."
_STAND_INS = "Supply the kernels that the device lacks from others. This is always on for hf:."
_PRETRAINED = "For hf:, a folder or a hub's name that gives the config and the weights."
_MAP = "The port's path for a module or weight of PyTorch's, such as blocks.*.mlp=layers.*.ffn. Repeat it for more."
_WITH = (
    "Also provide this package, to every backend or to one, such as ms=mindone==0.5.0. Repeat it for more."
)


@taking(
    "devices self_check known known_files baseline out jobs python install inductor tuned verbose",
    backends="Default: those with a port, mindtorch and torch.",
    modes="Default: eager.",
    seed="Seeds the weights and inputs. Default: 0.",
    timeout="For one pass through the model. Default: 600.",
)
def model(
    given: Given,
    models: Annotated[list[str], argument("FILE.py | hf:NAME...", _MODELS)],
    port: Annotated[Names, option("BACKEND=FILE", _PORT)] = None,
    renames: Annotated[Names, option("PATH=PATH", _MAP, "--map")] = None,
    steps: Annotated[
        int | None, option("N", "Steps of training, each on the next batch. Default: 3, and 0 for hf:.")
    ] = None,
    forward_only: Annotated[
        bool, switch("--forward-only", "Compare the forward pass alone, in less memory.")
    ] = False,
    export: Annotated[str | None, option("FILE", _EXPORT)] = None,
    packages: Annotated[Names, option("[BACKEND=]PACKAGE", _WITH, "--with")] = None,
    stand_ins: Annotated[bool, switch("--stand-ins", _STAND_INS)] = False,
    dtype: Annotated[str | None, option("DTYPE", "For hf:, one of float32, float16, bfloat16.")] = None,
    pretrained: Annotated[str | None, option("NAME", _PRETRAINED)] = None,
    resume: Annotated[
        bool, switch("--resume", "For hf:, keep what the last run finished.", rich_help_panel=EARLIER)
    ] = False,
) -> None:
    """Compare a whole model, and name the first layer that goes wrong.

    Exits with 0 if it agrees, 1 if a module is guilty, 2 on wrong usage, 3 if the run is incomplete.
    """
    from difftest._models import run as model_run
    from difftest._models import terminal
    from difftest._models.named import sweep
    from difftest._models.named import terminal as sweep_terminal
    from difftest._models.options import model_options
    from difftest._report.progress import on_terminal

    asked = model_options(
        models,
        port,
        renames,
        packages or (),
        steps,
        given,
        dtype=dtype,
        pretrained=pretrained,
        stand_ins=stand_ins,
        forward_only=forward_only,
        export=export,
    )
    if resume and not asked.named:
        raise UsageError("--resume is for named architectures, such as 'hf:*'")
    with on_terminal(logged=True) as progress:
        ending = sweep.execute(asked, progress, resume) if asked.named else model_run.execute(asked, progress)
    (sweep_terminal if asked.named else terminal).show(ending)
    raise typer.Exit(ending.exit_code)
