"""The U-Net: MONAI's DynUNet, with strides that fit the patch."""

import torch
from safetensors.torch import load_file

from kit.system.errors import TRAIN_REMEDY, InputError, describe, require
from kit.train.tasks.segmentation.record import SegmentationRecord


class UNet(torch.nn.Module):
    """From standardised patches to logits, or for regression to the target in its own units."""

    def __init__(self, record: SegmentationRecord) -> None:
        super().__init__()
        config, model = record.config, record.config.model
        levels = range(len(model.filters))
        strides = [
            [2 if 0 < level <= count else 1 for count in config.halvings] for level in levels
        ]
        whole = require("monai.networks.nets", TRAIN_REMEDY).DynUNet(
            spatial_dims=config.dims,
            in_channels=record.channels,
            out_channels=record.outputs,
            kernel_size=[3 for _ in levels],
            strides=strides,
            upsample_kernel_size=strides[1:],
            filters=model.filters,
            dropout=model.dropout or None,
            norm_name=(model.norm, {"affine": True}),
        )
        # DynUNet lists each layer under two names, which a moving average would update twice.
        self.body, self.head = whole.skip_layers, whole.output_block
        self._regression, target = config.regression, record.pooled["target"]
        if config.regression:
            for name, values in {"mean": target.mean, "spread": target.spread}.items():
                shaped = torch.tensor(values, dtype=torch.float32).view(1, -1, *[1] * config.dims)
                self.register_buffer(name, shaped, persistent=False)

    def forward(self, patches: torch.Tensor) -> torch.Tensor:
        outputs = self.head(self.body(patches))
        return outputs.float() * self.spread + self.mean if self._regression else outputs


def load_network(record: SegmentationRecord, fold: int) -> UNet:
    network, path = UNet(record), record.weights(fold)
    try:
        network.load_state_dict(load_file(path))
    except Exception as error:
        raise InputError(
            f"cannot read {path} ({describe(error)}); delete it and run kit train again"
        ) from error
    return network.eval()
