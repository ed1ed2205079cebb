"""DETR and D-FINE against transformers: outputs, losses and gradients, which agree only if the
matches do; and the files that each library writes for the other."""

import json

import numpy as np
import pytest
import torch
import transformers
from binding import DETECT, Model, Trainer, Unsupported, command, relative_error
from onnx_support import LIMIT, noise, prepared, runtime, worst_error
from PIL import Image
from safetensors.torch import save_file

pytestmark = pytest.mark.usefixtures("in_scratch")
HEIGHT, WIDTH, CLASSES = 96, 160, 5


def detr(**settings):
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[32, 64, 128, 256], depths=[1] * 4, out_features=["stage4"]
    )
    sizes = {"d_model": 32, "encoder_ffn_dim": 48, "decoder_ffn_dim": 40, "num_queries": 12}
    sizes |= {"encoder_layers": 2, "decoder_layers": 3, "dropout": 0.0, "init_std": 0.2}
    config = transformers.DetrConfig(
        backbone_config=backbone, num_labels=CLASSES, **sizes | settings
    )
    return transformers.DetrForObjectDetection(config)


def dfine(levels=3, affine=True, **settings):
    backbone = transformers.HGNetV2Config(
        stem_channels=[3, 8, 8],
        stage_in_channels=[8, 16, 24, 32],
        stage_mid_channels=[8, 8, 12, 16],
        stage_out_channels=[16, 24, 32, 48],
        hidden_sizes=[16, 24, 32, 48],
        stage_num_blocks=[1, 1, 2, 1],
        stage_numb_of_layers=[2] * 4,
        use_learnable_affine_block=affine,
        out_indices=[2, 3, 4][-levels:],
    )
    sizes = {"d_model": 32, "encoder_hidden_dim": 32, "encoder_ffn_dim": 48, "decoder_ffn_dim": 40}
    sizes |= {"num_queries": 20, "decoder_layers": 3, "depth_mult": 0.5, "hidden_expansion": 0.34}
    sizes |= {"decoder_attention_heads": 4, "num_denoising": 0} | settings
    config = transformers.DFineConfig(
        backbone_config=backbone,
        num_labels=CLASSES,
        num_feature_levels=levels,
        encode_proj_layers=[levels - 1],
        encoder_in_channels=[24, 32, 48][-levels:],
        decoder_in_channels=[sizes["encoder_hidden_dim"]] * levels,
        decoder_n_points=[3, 6, 3][:levels],
        **sizes,
    )
    return transformers.DFineForObjectDetection(config)


NETWORKS = {
    "detr": detr,
    "detr, auxiliary": lambda: detr(auxiliary_loss=True),
    "dfine": dfine,
    "dfine, two levels": lambda: dfine(2, decoder_layers=4, freeze_backbone_batch_norms=False),
    "dfine, wider encoder": lambda: dfine(affine=False, encoder_hidden_dim=48, num_queries=6),
}


def randomised(network):
    """transformers starts the layers for boxes and sampling at zero, and the rest very small."""
    with torch.no_grad():
        for tensor in network.parameters():
            if tensor.ndim > 1:
                tensor.normal_(0, (1 + (tensor.ndim == 4)) ** 0.5 * tensor[0].numel() ** -0.5)
        kept = {
            k: v.clone() for k, v in network.named_parameters() if k.endswith(("up", "reg_scale"))
        }
        prepared(network, HEIGHT).load_state_dict(kept, strict=False)
    return network


def opened(network):
    network.save_pretrained("saved")
    return Model.open("saved")


def outputs_of(network, x):
    with torch.no_grad():
        given = network.eval()(pixel_values=torch.as_tensor(x))
    return [given.logits.numpy(), given.pred_boxes.numpy()]


def drawn_objects(counts):
    """whet's target, and transformers' labels."""
    rows = torch.full((len(counts), max(counts) + 2, 5), -1.0)
    labels = []
    for sample, count in enumerate(counts):
        centres, sizes = 0.25 + 0.5 * torch.rand(count, 2), 0.05 + 0.4 * torch.rand(count, 2)
        classes = torch.randint(CLASSES, (count,))
        corners = torch.cat([centres - sizes / 2, centres + sizes / 2], 1)
        corners *= torch.tensor([WIDTH, HEIGHT] * 2)
        rows[sample, 1 : count + 1] = torch.cat([corners, classes[:, None]], 1)
        labels.append({"class_labels": classes, "boxes": torch.cat([centres, sizes], 1)})
    return rows, labels


def name_in_files(name):
    for new, old in {".o_proj": ".out_proj", ".mlp.fc": ".fc", ".aifi.": ".encoder."}.items():
        name = name.replace(new, old)
    return name.replace(".mlp.layers.0", ".fc1").replace(".mlp.layers.1", ".fc2")


def loss_and_gradients(network, x, labels):
    network.zero_grad()
    loss = network.train()(pixel_values=x, labels=labels).loss
    loss.backward()
    found = [x.grad.numpy().ravel() for x in network.parameters() if x.grad is not None]
    return loss.item(), np.concatenate(found)


def gradient_error(network, model):
    """On a new batch, whose loss must agree too.

    Rounding flips a ReLU in some batches. One of two opposite nudges then flips it in PyTorch too,
    which shows how far that may move the gradients.
    """
    x, (rows, labels) = torch.randn(3, 3, HEIGHT, WIDTH), drawn_objects([6, 0, 3])
    loss, wanted = loss_and_gradients(network, x, labels)
    trainer = Trainer(model)
    assert trainer.accumulate(x, rows) == pytest.approx(loss, rel=LIMIT)
    trained = {k: v for k, v in network.named_parameters() if v.grad is not None}
    got = [trainer.read(name_in_files(k), v, gradient=True).ravel() for k, v in trained.items()]
    assert len(got) > 80
    error = relative_error(np.concatenate(got), wanted)
    if error > 2 * LIMIT:
        nudge = 2e-5 * torch.randn_like(x)
        moved = [loss_and_gradients(network, x + sign * nudge, labels)[1] for sign in (1, -1)]
        assert error < 2 * max(relative_error(each, wanted) for each in moved)
    return error


@pytest.mark.parametrize("name", NETWORKS)
def test_outputs_losses_and_gradients_are_transformers(name):
    network = randomised(NETWORKS[name]())
    model = opened(network)
    x = noise(3, 3, HEIGHT, WIDTH)
    expected = outputs_of(network, x)
    assert relative_error(expected[1][0], expected[1][1]) > 100 * LIMIT
    assert worst_error(model.outputs(x), expected) < LIMIT
    command("export", "saved", "-o", "saved.onnx")
    assert worst_error(runtime("saved.onnx")(x), expected) < LIMIT
    assert worst_error(Model.open("saved.onnx").outputs(x)[:2], expected) < LIMIT

    assert min(gradient_error(network, model) for _ in range(3)) < 2 * LIMIT


@pytest.mark.parametrize("name", ["detr", "dfine"])
def test_a_batch_without_objects_has_transformers_loss(name):
    network = randomised(NETWORKS[name]())
    x, (rows, labels) = torch.as_tensor(noise(2, 3, HEIGHT, WIDTH)), drawn_objects([0, 0])
    loss = Trainer(opened(network)).accumulate(x, rows)
    assert loss == pytest.approx(network.train()(pixel_values=x, labels=labels).loss.item(), LIMIT)


@pytest.mark.parametrize("name", ["detr", "dfine"])
def test_transformers_loads_what_whet_has_tuned(name):
    network = randomised(dfine(num_denoising=10) if name == "dfine" else detr())
    network.save_pretrained("saved")
    command("finetune", "saved", "synthetic:8,3", "-o", "tuned", "--size", 96, "--epochs", 1)
    loaded, report = type(network).from_pretrained("tuned", output_loading_info=True)
    assert not any(report.values()) and len(loaded.config.id2label) == 3
    x = noise(2, 3, HEIGHT, WIDTH)
    assert worst_error(Model.open("tuned").outputs(x), outputs_of(loaded, x)) < LIMIT
    photo = Image.fromarray(np.random.default_rng(0).integers(0, 256, (96, 96, 3), np.uint8))
    photo.save("photo.png")
    processor = transformers.AutoImageProcessor.from_pretrained("tuned")
    pixels = processor(photo, return_tensors="np")["pixel_values"]
    assert (
        relative_error(Model.open("tuned").run(np.array(photo)), outputs_of(loaded, pixels)[0])
        < LIMIT
    )


def test_new_classes_keep_the_row_for_no_object_and_those_of_their_names():
    network = randomised(detr())
    x = noise(1, 3, HEIGHT, WIDTH)
    logits = opened(network).adapt(["new", "LABEL_3"], DETECT, head=0).outputs(x)[0]
    assert relative_error(logits[..., 1:], outputs_of(network, x)[0][..., [3, CLASSES]]) < LIMIT


@pytest.mark.parametrize("name", ["detr", "dfine"])
def test_a_state_dict_opens_too(name):
    network = randomised(NETWORKS[name]())
    network.config.save_pretrained("saved")
    save_file({k: v.clone() for k, v in network.state_dict().items()}, "saved/model.safetensors")
    x = noise(1, 3, HEIGHT, WIDTH)
    assert worst_error(Model.open("saved").outputs(x), outputs_of(network, x)) < LIMIT


@pytest.mark.parametrize("name", ["dfine_nano", "dfine_small"])
def test_the_published_sizes_are_networks_that_transformers_builds(name):
    Model.open(name).save("saved")
    network, report = transformers.DFineForObjectDetection.from_pretrained(
        "saved", output_loading_info=True
    )
    assert all(key.endswith("num_batches_tracked") for keys in report.values() for key in keys)
    # The paper gives 4 and 10 million.
    assert round(network.num_parameters() / 1e6) == {"dfine_nano": 4, "dfine_small": 10}[name]


@pytest.mark.parametrize(
    "setting", [{"decoder_method": "discrete"}, {"normalize_before": True}, {"eval_idx": 1}]
)
def test_other_variants_are_refused(setting, tmp_path):
    dfine().save_pretrained("saved")
    config = tmp_path / "saved/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | setting))
    with pytest.raises(Unsupported, match=next(iter(setting))):
        Model.open("saved")


def test_detr_with_its_published_weights_finds_transformers_boxes(data, download):
    directory, path = download("facebook/detr-resnet-50"), data / "voc/images/2008_002536.jpg"
    photo = Image.open(path)
    processor = transformers.AutoImageProcessor.from_pretrained(directory)
    pixels = processor(photo, do_resize=False, return_tensors="pt")["pixel_values"]
    with torch.no_grad():
        given = transformers.DetrForObjectDetection.from_pretrained(directory)(pixels)
    expected = [given.logits, given.pred_boxes]
    assert worst_error(Model.open(directory).outputs(pixels.numpy()), expected) < LIMIT
    [wanted] = processor.post_process_object_detection(given, 0.3, [photo.size[::-1]])
    order = wanted["scores"].argsort(descending=True)
    size = "{}x{}".format(*photo.size)
    boxes = command("predict", directory, path, "--size", size, "--precision", "f32")[0]["boxes"]
    assert [box["index"] for box in boxes] == wanted["labels"][order].tolist()
    assert {box["label"] for box in boxes} == {"dog", "sheep"}
    np.testing.assert_allclose([box["box"] for box in boxes], wanted["boxes"][order], atol=0.05)


def test_an_input_with_fewer_positions_than_queries_is_refused():
    with pytest.raises(RuntimeError, match="64x32 gives 10 positions, fewer than the model's 300"):
        Model.open("dfine_nano").outputs(noise(1, 3, 32, 64))
