"""D-FINE from transformers, for bench/gpu_peer.py."""

import os
from typing import Any

import torch

# These checks of shapes wait for the GPU, which a CUDA graph cannot do.
os.environ["TRANSFORMERS_DISABLE_TORCH_CHECK"] = "1"

SIZES: dict[str, dict[str, Any]] = {
    "dfine_nano": {
        "num_feature_levels": 2,
        "encode_proj_layers": [1],
        "encoder_in_channels": [512, 1024],
        "feat_strides": [16, 32],
        "encoder_hidden_dim": 128,
        "d_model": 128,
        "decoder_in_channels": [128, 128],
        "encoder_ffn_dim": 512,
        "decoder_ffn_dim": 512,
        "decoder_n_points": [6, 6],
        "depth_mult": 0.5,
        "hidden_expansion": 0.34,
    },
    "dfine_small": {
        "encoder_in_channels": [256, 512, 1024],
        "decoder_n_points": [3, 6, 3],
        "depth_mult": 0.34,
        "hidden_expansion": 0.5,
    },
}
CLASSES = 80
OBJECTS = 8  # in each image, as in `whet bench`
SETS = (
    "intermediate_logits",
    "intermediate_reference_points",
    "enc_topk_logits",
    "enc_topk_bboxes",
    "intermediate_predicted_corners",
    "initial_reference_points",
)


def build(name: str) -> Any:
    """Without denoising queries, which whet does not have."""
    import transformers

    levels = len(SIZES[name]["encoder_in_channels"])
    configure: Any = transformers.HGNetV2Config
    backbone = configure(
        stem_channels=[3, 16, 16],
        stage_in_channels=[16, 64, 256, 512],
        stage_mid_channels=[16, 32, 64, 128],
        stage_out_channels=[64, 256, 512, 1024],
        hidden_sizes=[64, 256, 512, 1024],
        stage_num_blocks=[1, 1, 2, 1],
        stage_numb_of_layers=[3] * 4,
        use_learnable_affine_block=True,
        out_indices=[2, 3, 4][-levels:],
    )
    sizes: dict[str, Any] = {"num_labels": CLASSES, "num_denoising": 0, "decoder_layers": 3}
    sizes |= SIZES[name]
    config = transformers.DFineConfig(
        backbone_config=backbone, freeze_backbone_batch_norms=False, **sizes
    )
    network = transformers.DFineForObjectDetection(config)
    # In training this layer asks the GPU whether its result is finite. It has no dropout.
    for layer in network.modules():
        if type(layer).__name__ == "DFineEncoderLayer":
            layer.training = False
    return network


def draw_labels(images: Any) -> list[dict[str, Any]]:
    def draw(low: float, high: float) -> Any:
        return low + (high - low) * torch.rand(OBJECTS, 2, device=images.device)

    return [
        {
            "class_labels": torch.randint(CLASSES, (OBJECTS,), device=images.device),
            "boxes": torch.cat([draw(0.25, 0.75), draw(0.05, 0.45)], 1),
        }
        for _ in images
    ]


def predict_sets(network: Any, images: Any) -> list[Any]:
    """All that the loss reads."""
    with torch.autocast(images.device.type, cache_enabled=False):
        given = network.model(images)
    return [given[name].float() for name in SETS]


def match_and_score(network: Any, sets: list[Any], labels: Any) -> Any:
    logits, boxes, encoder_logits, encoder_boxes, corners, references = sets
    return network.loss_function(
        logits[:, -1],
        labels,
        logits.device,
        boxes[:, -1],
        network.config,
        logits,
        boxes,
        enc_topk_logits=encoder_logits,
        enc_topk_bboxes=encoder_boxes,
        predicted_corners=corners,
        initial_reference_points=references,
    )[0]
