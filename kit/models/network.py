"""A member's network, from pixels to a probability. Importing this module loads PyTorch."""

from pathlib import Path

import timm
import torch

from kit.models.checkpoint import differences, read_weights
from kit.models.joint import FEATURES, InUnits, JointNetwork
from kit.models.member import Member
from kit.models.pooling import timm_network
from kit.models.program import Program
from kit.models.program_outputs import outputs_beside_graph
from kit.models.scorer import Scorer
from kit.preprocess.recipe import Recipe
from kit.settings.fields import nearest
from kit.system.errors import InputError, describe


class WithFeatures(torch.nn.Module):
    """A timm network that returns its pooled features after its outputs."""

    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        maps = self.network.forward_features(inputs)
        pooled = self.network.forward_head(maps, pre_logits=True)
        return torch.cat([self.network.forward_head(maps), pooled.flatten(1)], 1)


def check_name(network: str, where: str) -> None:
    # A name alone: timm would download from a hub for "hf-hub:...".
    if ":" in network or not timm.is_model(network):
        raise InputError(
            f"{where}: timm has no network {network!r}; "
            f"did you mean {nearest(network, timm.list_models())!r}?"
        )


def size_option(network: str, height: int, width: int) -> dict[str, tuple[int, int]]:
    """Networks such as vision transformers are built for one size of input."""
    known = timm.models.get_pretrained_cfg(network)
    return {"img_size": (height, width)} if known and known.fixed_input_size else {}


def create_network(member: Member, recipe: Recipe | None = None) -> torch.nn.Module:
    """The member's timm network, with random weights."""
    check_name(member.network, f"member {member.name}")
    try:
        size = size_option(member.network, recipe.height, recipe.width) if recipe else {}
        if member.head == "joint":
            backbone = timm_network(
                member.network, member.pool, in_chans=member.channels, num_classes=FEATURES, **size
            )
            return InUnits(JointNetwork(backbone, member), member)
        return timm_network(
            member.network,
            member.pool,
            in_chans=len(member.slots) or member.channels,
            num_classes=len(member.outputs) or 1,
            **size,
        )
    except Exception as error:
        raise InputError(
            f"member {member.name}: timm cannot build network {member.network!r} "
            f"with pool {member.pool!r} ({describe(error)})"
        ) from error


def fill_network(
    network: torch.nn.Module, member: Member, state: dict[str, torch.Tensor], path: Path
) -> None:
    if found := differences(state, network.state_dict()):
        raise InputError(
            f"member {member.name}: the weights {path} do not load into {member.network} with "
            f"{len(member.slots) or member.channels} channel(s), {member.pool} pooling and "
            f"{len(member.outputs) or 'one'} output{'s' if len(member.outputs) > 1 else ''}: "
            + "; ".join(found)
        )
    network.load_state_dict(state)


def load_scorer(
    member: Member,
    folder: Path,
    recipe: Recipe,
    device: str = "cpu",
    spare: torch.nn.Module | None = None,
) -> Scorer:
    """`spare` is the network of a like scorer. Overwriting it is quicker than building one."""
    path = folder / member.for_torch
    if member.program:
        chosen = bool(outputs_beside_graph(member, folder))
        network = Program(path, recipe, device, member, first_output=chosen)
        if network.channels != member.channels:
            raise InputError(
                f"member {member.name}: {path} takes {network.channels} channel(s), "
                f"but channels is {member.channels}"
            )
    else:
        network = spare or create_network(member, recipe).to(memory_format=torch.channels_last)
        if isinstance(network, WithFeatures):
            network = network.network
        network.eval()
        fill_network(network, member, read_weights(path, network.state_dict()).state, path)
        if member.embedding:
            network = WithFeatures(network)
    return Scorer(member, network, recipe.white).requires_grad_(False).to(device)
