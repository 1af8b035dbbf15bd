"""`kit doctor`: run every decoder and runner on generated input, each in a process of its own."""

import platform
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import loky
import numpy as np

from kit.cases.case import Hints
from kit.decode import cpu
from kit.decode.codestream import CODECS
from kit.decode.dicom import read_image
from kit.decode.gpu import GPU_DECODERS, GpuDecoder
from kit.decode.header import Header
from kit.decode.results import DevicePixels
from kit.decode.synthetic import encode_dicom, noise_pattern
from kit.demo.phantoms import phantom
from kit.models.backends.onnxruntime import open_onnx, open_onnx_gpu
from kit.models.backends.tensorrt import library
from kit.models.backends.tensorrt.provider import EngineProvider
from kit.models.backends.tensorrt.trial import TRIAL_RECIPE, write_trial
from kit.models.backends.torch import import_torch, open_torch_cpu
from kit.models.backends.torch_gpu import TorchGpu
from kit.models.member import Member
from kit.models.opener import ONNX_CPU, ONNX_GPU, TORCH_CPU, TORCH_FUSED, TORCH_GPU
from kit.models.probe import RUNNER, probe_image
from kit.preprocess.cpu import preprocess
from kit.preprocess.gpu import GpuPreprocessor
from kit.preprocess.recipe import Recipe
from kit.settings import Settings
from kit.system.child import call_in_child
from kit.system.devices import visible_gpus
from kit.system.errors import (
    GPU_REMEDY,
    TORCH_REMEDY,
    KitError,
    RunError,
    UnavailableError,
    require,
)
from kit.system.log import show
from kit.system.version import VERSION

_KINDS = [(codec, bits) for codec in CODECS for bits in (8, 10, 12, 14, 16)]
_SCRATCH_MEGABYTES = 50


def doctor() -> bool:
    """Print a line for each part. True if at least one decoder and one runner work."""
    _check_scratch_space()
    gpus = visible_gpus()
    show(f"mammo-kit {VERSION}, Python {platform.python_version()}")
    names = ", ".join(gpu.name for gpu in gpus) or "none visible"
    show(f"CPU cores: {loky.cpu_count()}. NVIDIA GPUs: {names}.\n")
    # Role, name, how to get it if it needs a GPU, and the trial.
    trials: list[tuple[str, str, str, Callable[[str, Path], str]]] = [
        *(("decoder", name, GPU_REMEDY, try_gpu_decoder) for name in GPU_DECODERS),
        *(("decoder", name, "", try_cpu_decoder) for name in cpu.CPU_DECODERS),
        ("kernels", "cupy", GPU_REMEDY, try_kernels),
        ("runner", library.choose("auto"), library.REMEDY, try_tensorrt),
        ("runner", TORCH_FUSED, GPU_REMEDY.replace(".[gpu", ".[torch,gpu"), try_fused),
        ("runner", TORCH_GPU, TORCH_REMEDY, try_torch),
        ("runner", ONNX_GPU, "pip install onnxruntime-gpu", try_onnxruntime_gpu),
        ("runner", ONNX_CPU, "", try_onnxruntime),
        ("runner", TORCH_CPU, "", try_torch),
    ]
    working = set()
    with tempfile.TemporaryDirectory(prefix="kit-doctor-") as folder:
        for role, name, remedy, trial in trials:
            try:
                if remedy and not gpus:
                    raise UnavailableError(f"needs an NVIDIA GPU and its driver; then {remedy}")
                verdict = f"works        {call_in_child(trial, name, Path(folder))}"
                working.add(role)
            except KitError as error:
                verdict = f"unavailable  {error}"
            show(f"{role:<8} {name:<17} {verdict}")
    return {"decoder", "runner"} <= working


def _check_scratch_space() -> None:
    """On a full disk every trial would fail, and sound parts would be called unavailable."""
    folder = tempfile.gettempdir()
    if shutil.disk_usage(folder).free < _SCRATCH_MEGABYTES * 10**6:
        raise RunError(
            f"the trials need {_SCRATCH_MEGABYTES} MB in {folder}; free some space, or set TMPDIR"
        )


def _exact(results: dict[tuple[str, int], bool]) -> str:
    wrong = ", ".join(
        f"{bits}-bit {codec}" for (codec, bits), right in results.items() if not right
    )
    if not any(results.values()):
        raise UnavailableError("it decodes nothing exactly")
    return f"but not for {wrong}" if wrong else f"exact for {' and '.join(CODECS)}, 8 to 16 bits"


def try_cpu_decoder(name: str, folder: Path) -> str:
    require(name)
    results, path = {}, folder / "trial.dcm"
    for codec, bits in _KINDS:
        path.write_bytes(encode_dicom(noise_pattern(bits), codec, bits))
        pixels, _ = cpu.decode(read_image(path), name)
        results[codec, bits] = np.array_equal(pixels, noise_pattern(bits))
    return _exact(results)


def try_gpu_decoder(name: str, _: Path) -> str:
    decoder = GpuDecoder(name, threads=2)
    return _exact({kind: decoder.reproduces(*kind) for kind in _KINDS})


def try_kernels(*_: object) -> str:
    pixels = (phantom(0, "MLO", mass=True) * 4095).astype(np.uint16)
    header = Header(rows=pixels.shape[0], columns=pixels.shape[1])
    recipe = Recipe(height=672, width=384, clahe=True, equalize=True)
    cupy, kernels = require("cupy", GPU_REMEDY), GpuPreprocessor()
    values = cupy.asarray(pixels, blocking=True)
    (result,) = kernels([(DevicePixels(header, values, 0, int(pixels.max())), Hints())], recipe)
    if isinstance(result, KitError):
        raise result
    if differing := np.count_nonzero(result.image.get() != preprocess(pixels, header, recipe)[0]):
        return f"but {differing:,} pixels of a test image differ from this OpenCV's"
    return "preprocessing equals the CPU's"


def try_tensorrt(_: str, folder: Path) -> str:
    provider = EngineProvider(folder, Settings())
    if provider.refusal:
        raise UnavailableError(provider.refusal)
    return f"{provider.library.version} builds an engine, which gives a known score"


def try_onnxruntime_gpu(_: str, folder: Path) -> str:
    member, expected = write_trial(folder)
    with open_onnx_gpu(folder / member.onnx, TRIAL_RECIPE, Settings(), lambda: expected):
        return "FP16 gives a known score"


def try_onnxruntime(_: str, folder: Path) -> str:
    from kit.demo.detectors import detector

    (folder / "trial.onnx").write_bytes(detector(9).SerializeToString())
    images = []
    for mass in (False, True):
        pixels = (phantom(0, "CC", mass=mass) * 4095).astype(np.uint16)
        header = Header(rows=pixels.shape[0], columns=pixels.shape[1])
        images.append(preprocess(pixels, header, Recipe())[0])
    with open_onnx(folder / "trial.onnx", Recipe(), threads=2) as (run, _size):
        without, with_mass = run(images)
    if not without < 0.5 < with_mass:
        raise UnavailableError(f"a known model gives wrong scores ({without}, {with_mass})")
    return "finds a planted mass, on the CPU"


def try_torch(name: str, folder: Path) -> str:
    torch = import_torch()
    from safetensors.torch import save_file

    from kit.models.network import create_network

    member = Member(name="trial", threshold=0.5, weights="trial.safetensors", network="resnet10t")
    recipe, images = Recipe(64, 64), [noise_pattern(8, (64, 64)).astype(np.uint8)]
    torch.manual_seed(0)
    save_file(create_network(member).state_dict(), folder / member.weights)
    with open_torch_cpu(member, folder, recipe, threads=2) as (run, _):
        (expected,) = run(images)
    if name == TORCH_CPU:
        return f"PyTorch {torch.__version__}, float32"
    gpu = TorchGpu(Settings(batch_size=2))
    with gpu.open(member, folder, recipe) as (run, _):
        (score,) = run(images)
    if not abs(score - expected) <= 0.01:
        raise UnavailableError(f"it scores {score} where the CPU scores {expected}")
    return "; ".join(["FP16 agrees with the CPU", *(gpu.notes or ["compiling works"])])


def try_fused(_: str, folder: Path) -> str:
    torch = import_torch()
    from safetensors.torch import save_file

    from kit.models.network import Scorer, create_network

    member = Member(name="trial", weights="fused.safetensors", network="efficientnet_b0")
    recipe = Recipe(64, 64)
    images = [np.rot90(probe_image(recipe), turns) // (turns + 1) for turns in range(4)]
    torch.manual_seed(0)
    scorer, batch = Scorer(member, create_network(member)), torch.from_numpy(np.stack(images))
    with torch.no_grad():
        # As created, it gives every image one score. With statistics but no bias, it is chaotic.
        for layer in scorer.network.blocks.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.bias += 1
        torch.optim.swa_utils.update_bn([batch], scorer)
        scorer.network.classifier.weight /= 10
        expected = scorer.eval()(batch).numpy()
    save_file(scorer.network.state_dict(), folder / member.weights)
    with TorchGpu(Settings(batch_size=2)).open(member, folder, recipe, fused=True) as (run, _size):
        scores = run(list(batch.numpy()))
    if not all(map(RUNNER.allows, scores, expected)):
        raise UnavailableError(f"it scores {scores} where the CPU scores {expected}")
    return "an EfficientNet agrees with the CPU"
