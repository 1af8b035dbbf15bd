"""Running a function or a PyTorch module of the user's, as it is.

Nothing that they raise is caught, so an error reaches its author with its own traceback. The one
exception is the extra call in float32 that checks a module's FP16.
"""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kit.models.backends.torch import as_tensors, exact_float32
from kit.models.examples import all_images, column_values, standardized
from kit.models.member import Member
from kit.models.outputs import activated, chosen_outputs, joined, named
from kit.models.precision import IMAGES_ON_GPU, NAMED_BACKEND, PrecisionCheck, RunnerRecord
from kit.models.scores import Runner
from kit.models.tta import Augment
from kit.preprocess.recipe import Recipe
from kit.settings import Settings
from kit.system.arrays import as_array, on_host, stack
from kit.system.errors import GPU_REMEDY, InputError, UnavailableError, describe, require

Scorer = Callable[[Sequence[Any]], Any]
_DEVICE = "cuda"


def is_module(model: Any) -> bool:
    torch = sys.modules.get("torch")  # Whoever has a module has imported it.
    return bool(torch and isinstance(model, torch.nn.Module))


def open_function(function: Callable[..., Any], member: Member, size: int, device: str) -> Runner:
    """It gets pixels as `batch.pixels` has them, unless a device is named, and then any columns."""
    if any(member.mean) or set(member.std) != {1} or member.channels != 1:
        raise InputError(
            f"model {member.name} is a function, which gets the pixels as they are; mean, std and "
            "channels are for an nn.Module"
        )
    if device == "gpu":
        require("cupy", GPU_REMEDY)

    def score(examples: Sequence[Any]) -> Any:
        images = all_images(examples)
        on_gpu = not isinstance(images[0], np.ndarray) if device == "auto" else device == "gpu"
        pixels = stack(images, on_gpu=on_gpu)
        if member.standardize:
            pixels = standardized(pixels)
        if member.slots:
            pixels = pixels.reshape(len(examples), -1, *pixels.shape[1:])
        return function(pixels, column_values(examples)) if member.columns else function(pixels)

    return _in_batches(member, score, size)


def open_module(
    module: Any,
    member: Member,
    recipe: Recipe,
    size: int,
    *,
    on_gpu: bool,
    half: bool,
    call: Callable[..., Any] | None = None,
) -> Runner:
    """`call` is a faster way to call the module."""
    module.to(_DEVICE if on_gpu else "cpu")
    score = _module_scorer(module, member, recipe, on_gpu=on_gpu, half=half, call=call)
    return _in_batches(member, score, size)


def module_uses_gpu(settings: Settings, *, on_gpu: bool) -> bool:
    torch = sys.modules["torch"]
    if settings.device == "gpu" and not torch.cuda.is_available():
        raise UnavailableError(f"PyTorch {torch.__version__} cannot use this GPU")
    return on_gpu and torch.cuda.is_available()


def module_check(
    module: Any,
    member: Member,
    recipe: Recipe,
    settings: Settings,
    record: RunnerRecord,
    augment: Augment,
    targets: Sequence[int],
) -> PrecisionCheck | None:
    """For a module that `record` has a runner for. None if it does not run in FP16."""
    torch = sys.modules["torch"]
    if any(each.dtype in (torch.float16, torch.bfloat16) for each in module.parameters()):
        record.tell(f"{member.name} is not checked against float32: it has weights of 16 bits")
        return None
    if not (record.runners[member.name].endswith("(GPU)") and settings.precision == "fp16"):
        return None
    in_float32 = _module_scorer(module, member, recipe, on_gpu=True, half=False)

    def reference(examples: Sequence[Any]) -> NDArray[np.float32]:
        try:
            with exact_float32(torch, cudnn=False), _uncompiled(torch):
                return augment(_in_batches(member, in_float32, 1))(examples)
        except Exception as error:  # It may be written for autocast, or need it to fit.
            raise UnavailableError(f"it fails without autocast ({describe(error)})") from error

    def replacement(examples: Sequence[Any]) -> NDArray[np.float32]:
        size = member.examples_in(settings.batch_size // 2)  # It then needs no more memory.
        return augment(_in_batches(member, in_float32, size))(examples)

    def fall_back() -> tuple[str, Runner]:
        if settings.backend != "auto":
            raise UnavailableError(NAMED_BACKEND)
        return "module float32 (GPU)", replacement

    return PrecisionCheck(
        member, record, targets, reference=reference, images=IMAGES_ON_GPU, fall_back=fall_back
    )


def _uncompiled(torch: Any) -> AbstractContextManager[object]:
    """A compiled module would be compiled again, which takes a minute."""
    if "torch._dynamo" not in sys.modules:
        return nullcontext()
    return torch.compiler.set_stance("force_eager")


def _module_scorer(
    module: Any,
    member: Member,
    recipe: Recipe,
    *,
    on_gpu: bool,
    half: bool,
    call: Callable[..., Any] | None = None,
) -> Scorer:
    """It gets what a network gets, in evaluation mode. Its mode is put back."""
    from kit.models import scorer

    torch, device = sys.modules["torch"], _DEVICE if on_gpu else "cpu"
    scaling = scorer.Scorer(member, torch.nn.Identity(), recipe.white).to(device)

    def score(examples: Sequence[Any]) -> Any:
        pixels, *columns = as_tensors(torch, member, examples, device)
        types = (each.dtype for each in module.parameters() if each.is_floating_point())
        dtype = next(types, torch.float32)
        inputs = [each.to(dtype) for each in (scaling.scaled(pixels), *columns)]
        modes = {layer: layer.training for layer in module.modules()}
        if any(modes.values()):  # Setting every mode twice takes as long as several images.
            module.eval()
        # TF32, which cuDNN would use on later cards than the T4, has only the digits of FP16.
        exact = exact_float32(torch, cudnn=True) if on_gpu and not half else nullcontext()
        try:
            with exact, torch.no_grad(), torch.autocast(device, torch.float16, enabled=half):
                return (call or module)(*inputs)
        finally:
            for layer, training in modes.items():
                if layer.training != training:
                    layer.training = training

    return score


def _in_batches(member: Member, score: Scorer, size: int) -> Runner:
    def run(examples: Sequence[Any]) -> NDArray[np.float32]:
        parts = [examples[first : first + size] for first in range(0, len(examples), size)]
        scores = np.concatenate([_scores(member, score(part), len(part)) for part in parts])
        return activated(scores, member)

    return run


def _scores(member: Member, result: Any, count: int) -> NDArray[np.float32]:
    model, parts = f"model {member.name}", named(result, count)
    is_list = isinstance(result, list) and len(member.outputs) > 1
    if is_list and not all(len(getattr(part, "shape", ())) > 1 for part in result):
        raise InputError(
            f"{model} returned a list, which could be of images or of outputs; return an array "
            "with a row for each image, a tuple or a dict"
        )
    tensors = {}
    for name in chosen_outputs(model, list(parts), member):
        try:
            tensors[name] = _on_host(parts[name])
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(
                f"{model} returned {type(parts[name]).__name__}; it must return one probability "
                f"for each of its {count} image(s)"
            ) from error
    return joined(model, tensors, count, member)


def _on_host(output: Any) -> NDArray[np.float32]:
    if hasattr(output, "detach"):
        output = output.detach().float().cpu()
    elif isinstance(output, list | tuple):
        output = [float(value) for value in output]
    if output is None:
        raise TypeError("it is None")
    return on_host(as_array(output)).astype(np.float32)
