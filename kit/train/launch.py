"""Starting a training in several processes, from a notebook or the command line."""

import subprocess
import sys
from pathlib import Path

from kit.system.errors import RunError
from kit.train.settings import TrainSettings


def launch(path: Path, output: Path, settings: TrainSettings, *, quiet: bool) -> None:
    """Their output comes through this process, as a notebook would not show it otherwise."""
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    command += ["--local-addr", "127.0.0.1", f"--nproc-per-node={settings.processes}"]
    command += ["-m", "kit", "--", "train", str(path.absolute()), f"--out={output}"]
    command += [f"--set={change}" for change in settings.set]
    command += [f"--folds={fold}" for fold in settings.folds]
    command += [f"--benchmark={settings.benchmark}", f"--steps={settings.steps}"]
    command += [f"--warmup-steps={settings.warmup_steps}"]
    text = ""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        try:
            while process.stdout and (block := process.stdout.read1()):  # type: ignore[attr-defined]
                text = text[-20_000:] + (new := block.decode(errors="replace"))
                print(new * (not quiet), end="", flush=True)
        finally:
            process.terminate() if sys.exception() else process.wait()
    if process.returncode:
        ours = [line.partition("kit: error: ")[2] for line in text.splitlines()]
        raise RunError(next(filter(None, ours), f"the training failed:\n{text[-3000:]}"))
