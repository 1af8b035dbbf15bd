"""GMIC as a member. `src` is the authors' package, which lies beside this in the model folder."""

import torch
from src.modeling.gmic import GMIC

# Their five models differ only in percent_t, which has no part in the prediction.
PARAMETERS = {
    "cam_size": (46, 30),
    "K": 6,
    "crop_shape": (256, 256),
    "post_processing_dim": 256,
    "num_classes": 2,
    "percent_t": 0.02,
    "device_type": "cpu",
}


class Gmic(GMIC):
    """From standardised images, N x 1 x 2944 x 1920, to benign and malignant for each."""

    def __init__(self) -> None:
        super().__init__(dict(PARAMETERS))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        # Their code is told its device, which the kit chooses only after building it.
        device = images.device
        kind = "gpu" if images.is_cuda else "cpu"
        self.experiment_parameters.update(device_type=kind, gpu_number=device.index)
        self.retrieve_roi_crops.gpu_number = device.index
        # It looks closer at the six best patches, and FP16 or TF32 changes which those are.
        without_tf32 = torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
        with torch.autocast(device.type, enabled=False), without_tf32:
            return super().forward(images)
