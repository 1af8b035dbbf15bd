"""A member's timm network, from pixels to a probability. Importing this module loads PyTorch."""

from pathlib import Path

import timm
import torch
from safetensors.torch import load_file

from kit.errors import InputError, describe
from kit.fields import nearest
from kit.models.ensemble import Member


class Scorer(torch.nn.Module):
    """uint8 images of shape (batch, height, width) to float32 probabilities."""

    def __init__(self, member: Member) -> None:
        super().__init__()
        # A name alone: timm would download from a hub for "hf-hub:...".
        if ":" in member.network or not timm.is_model(member.network):
            raise InputError(
                f"member {member.name}: timm has no network {member.network!r}; "
                f"did you mean {nearest(member.network, timm.list_models())!r}?"
            )
        try:
            self.network = timm.create_model(
                member.network, in_chans=member.channels, num_classes=1, global_pool=member.pool
            )
        except Exception as error:
            raise InputError(
                f"member {member.name}: timm cannot build network {member.network!r} "
                f"with pool {member.pool!r} ({describe(error)})"
            ) from error
        for name, values in (("mean", member.mean), ("std", member.std)):
            per_channel = torch.tensor(values).expand(member.channels)
            self.register_buffer(name, per_channel.reshape(1, -1, 1, 1).clone())

    def normalise(self, images: torch.Tensor) -> torch.Tensor:
        inputs = (images[:, None].float() / 255 - self.mean) / self.std
        return inputs.contiguous(memory_format=torch.channels_last)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.network(self.normalise(images)).float().sigmoid().flatten()


def load_scorer(member: Member, folder: Path) -> Scorer:
    scorer, path = Scorer(member), folder / member.weights
    try:
        if path.suffix.lower() == ".safetensors":
            state = load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
        scorer.network.load_state_dict(state)
    except Exception as error:
        raise InputError(
            f"member {member.name}: the weights {path} do not load into {member.network} with "
            f"{member.channels} channel(s) ({describe(error)})"
        ) from error
    return scorer.eval().requires_grad_(False).to(memory_format=torch.channels_last)
