"""Full-size networks on the real files. The figures in docs/performance.md are what these print."""

import numpy as np
import pytest

import kit
from kit.cli import main
from tests.builders import read_csv

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")
pytestmark = pytest.mark.gpu

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
EXAMPLE = """
    fold0.pth --network convnext_small --pool max --mean 0.485 0.456 0.406 --std 0.229 0.224 0.225
    --height 2048 --width 1024 --crop otsu --flip none --pad center --resize bilinear
    --image-format png --combine mean --breast mean
"""


def fit(model, inputs, steps=120):
    """Towards made-up targets from 0.1 to 0.9, where a sigmoid hides no error."""
    targets = torch.linspace(0.1, 0.9, len(inputs), device="cuda")
    model.to("cuda", memory_format=torch.channels_last).set_grad_checkpointing()
    optimiser, scaler = torch.optim.AdamW(model.parameters()), torch.GradScaler()
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-4, total_steps=steps)
    for _ in range(steps):
        chosen = torch.randperm(len(inputs))[:4]
        batch = inputs[chosen].roll(int(torch.randint(-32, 32, ())), dims=2)
        with torch.autocast("cuda", torch.float16):
            logits = model(batch).ravel()
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits.float(), targets[chosen])
        optimiser.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        schedule.step()
    torch.optim.swa_utils.update_bn([inputs], model)
    return model.eval()


def in_float32(model, inputs):
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        scores = torch.cat([model(one[None]) for one in inputs]).sigmoid().ravel().cpu().numpy()
    torch.cuda.empty_cache()
    assert np.ptp(scores) > 0.3
    return scores


def test_the_worked_example(real_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data, rows = real_data / "rsna", read_csv(real_data / "rsna" / "test.csv")
    keys = {"crop": "otsu", "flip": "none", "pad": "center", "resize": "bilinear"}
    recipe = kit.Recipe(2048, 1024, image_format="png", **keys)
    paths = [data / "test_images" / row["patient_id"] / f"{row['image_id']}.dcm" for row in rows]
    pixels = torch.tensor(np.stack([kit.prepare_image(path, recipe) for path in paths]))
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (MEAN, STD))
    inputs = ((pixels[:, None] / 255 - mean) / std).cuda()
    torch.manual_seed(0)
    # At timm's initial layer scale, 1e-6, the blocks would add nothing.
    model = timm.create_model("convnext_small", num_classes=1, global_pool="max", ls_init_value=0.1)
    expected = in_float32(fit(model, inputs), inputs)
    state = {f"module.{name}": tensor for name, tensor in model.state_dict().items()}
    torch.save({"epoch": 1, "state_dict": state}, "fold0.pth")
    assert main(["pack", *EXAMPLE.split()]) == 0

    breasts = np.array([row["prediction_id"] for row in rows])
    for precision, limit in (("fp16", 0.01), ("fp32", 1e-4)):
        settings = {"device": "gpu", "precision": precision, "compile": precision == "fp16"}
        run = kit.infer(kit.Settings(data_dir=data, model_dir="models", fused=False, **settings))
        assert run.workers[0].runners["fold0"].endswith("(GPU)")
        scores = np.array([float(row["fold0"]) for row in read_csv(tmp_path / "images.csv")])
        print(f"{precision}: off by {abs(scores - expected).max():.2g} on {expected.round(2)}")
        assert scores == pytest.approx(expected, abs=limit)
        submitted = {r["prediction_id"]: r["cancer"] for r in read_csv(tmp_path / "submission.csv")}
        assert list(submitted) == list(dict.fromkeys(breasts))
        for name, value in submitted.items():
            assert float(value) == pytest.approx(expected[breasts == name].mean(), abs=limit)


@pytest.mark.parametrize("seed", range(3))
def test_the_fp16_graph_of_a_b3(mammograms, pack, score, seed):
    if "CUDAExecutionProvider" not in pytest.importorskip("onnxruntime").get_available_providers():
        pytest.skip("needs onnxruntime-gpu")  # The CPU provider would compute in float32.
    images = [kit.prepare_image(path) for path in mammograms]
    images += [image[::-1].copy() for image in images]  # Upside down, which the fit does not see.
    inputs = (torch.tensor(np.stack(images))[:, None] / 255).cuda()
    torch.manual_seed(seed)
    model = fit(timm.create_model("efficientnet_b3", in_chans=1, num_classes=1), inputs[:8])
    expected = in_float32(model, inputs)
    torch.save(model.state_dict(), "b3.pth")
    pack("b3.pth --network efficientnet_b3", defaults="--threshold 0.5")
    for precision, limit in (("fp32", 1e-4), ("fp16", 0.01)):
        scores = score(images, on_gpu=True, backend="onnxruntime", precision=precision)
        print(f"{precision}: off by {abs(scores - expected).max():.2g} on {expected.round(2)}")
        assert scores == pytest.approx(expected, abs=limit)
