"""What a transformers config and processor say, read and written, against transformers."""

import json
import subprocess

import numpy as np
import pytest
import torch
import transformers
from binding import MULTI_LABEL, Model, call, command, relative_error, sized
from onnx_support import LIMIT, prepared
from PIL import Image

ARCHITECTURE = "vit_tiny_patch16_224:depth=10%"
# A crop's offset is whole at this shape, which leaves nothing to round.
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 12, 3), np.uint8).repeat(9, 0).repeat(9, 1)


def saved_vit(directory, processor=None, **settings):
    config = transformers.ViTConfig(
        hidden_size=192,
        num_attention_heads=3,
        intermediate_size=768,
        num_hidden_layers=2,
        initializer_range=0.1,
        **{"image_size": 48, "num_labels": 3} | settings,
    )
    network = prepared(transformers.ViTForImageClassification(config), 0)
    network.save_pretrained(directory)
    if processor:
        processor.save_pretrained(directory)
    return network


def opened(directory):
    return Model.open(directory, architecture=ARCHITECTURE.encode())


def logits_of(network, processor):
    with torch.no_grad():
        return network(**processor(Image.fromarray(PIXELS), return_tensors="pt")).logits


def square(side):
    return {"height": side, "width": side}


def usual_processor():
    return transformers.ViTImageProcessorPil(size=square(48))


def in_transformers(directory):
    """Pillow's resizing is what whet follows."""
    kind = json.loads((directory / "preprocessor_config.json").read_text())["image_processor_type"]
    return (
        transformers.AutoModelForImageClassification.from_pretrained(directory),
        getattr(transformers, kind + "Pil").from_pretrained(directory),
    )


@pytest.mark.parametrize(
    "settings", [{"problem_type": "multi_label_classification"}, {"num_labels": 1}]
)
def test_independent_classes_get_a_sigmoid(settings, tmp_path):
    network = saved_vit(tmp_path, usual_processor(), **settings)
    expected = logits_of(network, usual_processor()).sigmoid()
    assert relative_error(opened(tmp_path).run(PIXELS, output="scores"), expected) < LIMIT


def test_the_problem_type_is_written(tmp_path):
    saved_vit(tmp_path, problem_type="multi_label_classification")
    for name, model in (
        ("single_label_classification", opened(tmp_path).adapt(["a", "b"])),
        ("multi_label_classification", opened(tmp_path).adapt(["a", "b"], MULTI_LABEL)),
    ):
        model.save(tmp_path / name)
        assert transformers.AutoConfig.from_pretrained(tmp_path / name).problem_type == name


def test_a_regression_gives_its_values_and_no_scores(tmp_path):
    network = saved_vit(tmp_path, usual_processor(), problem_type="regression")
    expected = logits_of(network, usual_processor())
    saved = tmp_path / "saved"
    opened(tmp_path).save(saved)
    assert relative_error(Model.open(saved).run(PIXELS), expected) < LIMIT
    assert relative_error(logits_of(*in_transformers(saved)), expected) < LIMIT
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    with pytest.raises(subprocess.CalledProcessError) as refusal:
        command("predict", saved, tmp_path / "a.png")
    assert "no head that gives class scores" in refusal.value.stderr
    assert Model.open(saved).adapt(["a", "b"]).run(PIXELS).shape == (1, 2)


def test_image_size_without_a_processor(tmp_path):
    expected = logits_of(saved_vit(tmp_path), usual_processor())
    assert relative_error(opened(tmp_path).run(PIXELS), expected) < LIMIT
    assert opened(tmp_path).describe()["preprocessing_assumed"]


# 48 / (48 / 94) falls just short of 94 in floating point.
@pytest.mark.parametrize(("side", "as_numbers"), [(56, False), (56, True), (94, False)])
def test_deit_stretches_before_it_crops(side, as_numbers, tmp_path):
    processor = transformers.DeiTImageProcessorPil(size=square(side), crop_size=square(48))
    expected = logits_of(saved_vit(tmp_path, processor), processor)
    if as_numbers:
        path = tmp_path / "preprocessor_config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"size": side, "crop_size": 48}))
    opened(tmp_path).save(tmp_path / "saved")
    assert relative_error(Model.open(tmp_path / "saved").run(PIXELS), expected) < LIMIT
    assert relative_error(logits_of(*in_transformers(tmp_path / "saved")), expected) < LIMIT


CROP, STRETCH = range(2)


@pytest.mark.parametrize(
    ("width", "height", "fit"),
    [(32, 32, STRETCH), (100, 100, STRETCH), (80, 32, STRETCH), (56, 56, CROP), (392, 392, CROP)],
)
def test_a_vit_saved_at_another_size_loads_in_transformers(width, height, fit, tmp_path):
    saved_vit(tmp_path)
    model = opened(tmp_path)
    preprocessing = sized("preprocessing", width=width, height=height, fit=fit)
    call("model_set_preprocessing", model.handle, preprocessing)
    model.save(tmp_path / "saved")
    expected = logits_of(*in_transformers(tmp_path / "saved"))
    assert relative_error(model.run(PIXELS), expected) < LIMIT
    assert relative_error(Model.open(tmp_path / "saved").run(PIXELS), expected) < LIMIT
