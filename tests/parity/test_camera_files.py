"""TIFF and deep images: decoding against tifffile, resizing against Pillow, and their levels."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import tifffile
from binding import DEVICE, Graph, Unsupported, call, load_image, load_unchanged, sized
from imagecodecs import png_encode
from PIL import Image, ImageOps
from user_files import (
    class_folders,
    evaluate,
    finetune,
    run,
    save,
    understood,
    warnings_in,
)

pytestmark = pytest.mark.usefixtures("in_scratch")
GREY = 4
SIZE = (45, 71)


def noise(dtype, shape=SIZE):
    draws = np.random.default_rng(0)
    if np.issubdtype(dtype, np.floating):
        return draws.normal(0, 100, shape).astype(dtype)
    return draws.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def write_tiff(path, pixels, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, pixels, **options)
    return path


STORAGE = [
    {},
    {"rowsperstrip": 7, "compression": "lzw", "byteorder": ">"},
    {"rowsperstrip": 1, "compression": "packbits", "bigtiff": True},
    {"tile": (16, 32), "compression": "deflate", "predictor": True},
    {"tile": (256, 256), "bigtiff": True, "byteorder": ">"},
]


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "i1", "i2", "i4", "f2", "f4", "f8"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_tiff_samples_are_tifffiles(dtype, channels):
    kept = 1 if channels < 3 else 3
    pixels = noise(dtype, (*SIZE, channels))
    for storage in STORAGE:
        for planar in [False, True][:channels]:
            options = {**storage, "photometric": "rgb" if kept == 3 else "minisblack"}
            if channels > 1:
                options["planarconfig"] = "separate" if planar else "contig"
            write_tiff(
                "a.tif", np.moveaxis(pixels, 2, 0) if planar else pixels.squeeze(), **options
            )
            stored = tifffile.imread("a.tif")
            stored = np.moveaxis(stored, 0, 2) if planar else np.atleast_3d(stored)
            decoded, _ = load_unchanged("a.tif")
            assert decoded.dtype == (dtype if dtype in ("u1", "u2") else "f4")
            assert np.array_equal(decoded, stored[..., :kept].astype(decoded.dtype)), options


@pytest.mark.parametrize("bits", [1, 2, 4, 10, 12, 14])
def test_packed_tiff_samples_keep_their_range(bits):
    white = 2**bits - 1
    pixels = noise("u2" if bits > 8 else "u1") & white
    for storage in ({}, {"tile": (16, 16)}):
        given = pixels.astype(bool) if bits == 1 else pixels
        write_tiff("a.tif", given, bitspersample=bits, photometric="minisblack", **storage)
        decoded, levels = load_unchanged("a.tif")
        assert np.array_equal(decoded[..., 0], pixels if bits > 8 else pixels * (255 // white))
        assert levels == (0, max(white, 255))


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_a_tiff_whose_zero_is_white_is_inverted(dtype):
    write_tiff("a.tif", noise(dtype), photometric="miniswhite")
    assert np.array_equal(load_unchanged("a.tif")[0][..., 0], ~noise(dtype))


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("P", "tiff_lzw"), ("1", "group4"), ("CMYK", None), ("RGB", "jpeg"), ("YCbCr", "jpeg")],
)
def test_tiffs_of_other_colours_look_as_in_pillow(mode, compression, data):
    photo = Image.open(data / "images/jpeg/flower.jpg").resize((61, 47))
    photo.convert(mode).save("a.tif", compression=compression)
    shown = np.asarray(Image.open("a.tif").convert("RGB"), int)
    # Pillow has its own libjpeg, and converts CMYK with other rounding.
    assert np.abs(load_image("a.tif") - shown).max() <= (0 if mode in ("P", "1") else 2)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("photometric", ["minisblack", "separated"])
def test_a_tiff_is_turned_upright(orientation, photometric):
    grey = noise("u1")
    inks = np.stack([~grey, ~grey, ~grey, 0 * grey], 2)
    stored = inks if photometric == "separated" else grey * np.uint16(257)
    write_tiff("a.tif", stored, photometric=photometric, extratags=[(274, "H", 1, orientation)])
    image = Image.fromarray(grey)
    image.getexif()[274] = orientation
    assert np.array_equal(load_image("a.tif")[..., 1], ImageOps.exif_transpose(image))


def test_png_and_pnm_keep_their_depth():
    for channels, mark in ((1, b"P5"), (3, b"P6")):
        pixels = noise("u2", (*SIZE, channels)) >> 4
        Path("a.png").write_bytes(png_encode(pixels))
        Path("a.pnm").write_bytes(mark + b" # 9\n71 45\n4095\n" + pixels.astype(">u2").tobytes())
        for name, white in (("a.png", 65535), ("a.pnm", 4095)):
            decoded, levels = load_unchanged(name)
            assert np.array_equal(decoded, pixels) and levels == (0, white)
            assert (load_image(name) == np.floor(pixels / white * 255 + 0.5)).all()


def test_a_bad_tiff_is_refused_and_libtiff_prints_nothing(capfd):
    write_tiff("bands.tif", noise("u2", (*SIZE, 5)), photometric=1, planarconfig="contig")
    write_tiff("complex.tif", noise("f4").astype("c8"))
    write_tiff("exotic.tif", noise("u1"), compression="jpegxl")
    for name, reason in (("bands", "5 samples"), ("complex", "complex"), ("exotic", "compression")):
        with pytest.raises(Unsupported, match=f"{name}.tif: .*{reason}"):
            load_unchanged(f"{name}.tif")
    for storage in STORAGE[:4]:
        whole = Path(write_tiff("a.tif", noise("u2"), **storage)).read_bytes()
        for length in (6, 40, len(whole) - 100):
            Path("a.tif").write_bytes(whole[:length])
            with pytest.raises(RuntimeError, match=r"a\.tif: the TIFF is damaged"):
                load_unchanged("a.tif")
    assert capfd.readouterr() == ("", "")


def preprocess(pixels, channels=0, **settings):
    graph = Graph()
    model = graph.model(graph.abs(graph.input([-1, 1 if channels == GREY else 3, -1, -1])))
    settings = {"fit": 1, "mean": (0, 0, 0), "std": (1, 1, 1), "channels": channels, **settings}
    call("model_set_preprocessing", model.handle, sized("preprocessing", **settings))
    return model.run(pixels, pixel_format=GREY if pixels.shape[2] == 1 else 0)[0].transpose(1, 2, 0)


def resized(plane, size, kind):
    """Across, then down. Left to itself, Pillow 13 takes tall images in the other order."""
    method = [Image.BILINEAR, Image.BICUBIC][kind]
    image = Image.fromarray(plane)
    return np.asarray(image.resize((size[0], image.height), method).resize(size, method))


def test_grey_bytes_are_resized_as_in_pillow():
    draws = np.random.default_rng(0)
    for case in range(60):
        height, width, *size = map(int, draws.integers(1, [300, 300, 60, 60]))
        pixels = draws.choice(np.array([0, 255], np.uint8), (height, width, 1))
        channels = GREY * (case % 3 == 0)
        ours = preprocess(pixels, channels, width=size[0], height=size[1], filter=case % 2)
        assert (ours == resized(pixels[..., 0], size, case % 2)[..., None]).all(), case


@pytest.mark.parametrize("dtype", ["u2", "f4"])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("size", [(20, 9), (71, 45), (100, 64)])
def test_deep_images_are_clipped_to_their_levels_and_resized_as_in_pillow(dtype, channels, size):
    pixels = (noise("u2", (*SIZE, channels)) >> 4).astype(dtype)
    levelled = np.clip((pixels.astype("f4") - 500) * 255 / 3000, 0, 255)
    if dtype == "f4":
        pixels[7, 7], levelled[7, 7] = np.nan, 0
    expected = np.stack([resized(levelled[..., i].copy(), size, 0) for i in range(channels)], 2)
    ours = preprocess(pixels, width=size[0], height=size[1], levels=(500, 3500))
    # One of the 12 bits' steps is 0.085.
    assert np.abs(ours - expected).max() < 1e-3


def test_bytes_are_spared_levels_that_are_meant_for_deeper_images():
    pixels = noise("u1", (*SIZE, 3))
    assert np.array_equal(preprocess(pixels, width=71, height=45, levels=(0, 4095)), pixels)
    stretched = np.minimum(pixels.astype(int) * 5, 255)
    assert np.array_equal(preprocess(pixels, width=71, height=45, levels=(0, 51)), stretched)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_bottom_up_frame_gives_the_same_pixels(dtype, channels):
    frame = noise(dtype, (45, 80, channels))[::-1, :71]
    assert frame.strides[0] < 0
    settings = {"width": 32, "height": 32, "fit": 2}
    assert np.array_equal(preprocess(frame, **settings), preprocess(frame.copy(), **settings))


def faint_classes(root):
    """Stripes of 3 levels in 4096, which all round to one byte. Each class has a direction."""
    for name in ("across", "down"):
        for i in range(20):
            stripes = 2056 + 3 * ((np.indices((32, 32))[int(name == "down")] + i) // 4 % 2)
            write_tiff(f"{root}/{name}/{i}.tif", stripes.astype("u2"), compression="lzw")


def test_a_difference_that_bytes_would_lose_is_learnt():
    faint_classes("parts")
    assert np.unique(load_image("parts/down/0.tif")).size == 1
    steep = ["--levels", "0,4095", "--mean", "128.1", "--std", "0.1", "--no-crop"]
    finetune("parts", *steep, "--epochs", "6", "--batch", "8", "--precision", "f32")
    assert evaluate("parts")["top1"] == 1
    for name in ("across", "down"):
        answer = run("predict", "tuned", f"parts/{name}/3.tif", "--json", "--device", DEVICE)
        assert json.loads(answer.stdout)["top"][0]["label"] == name


def twelve_bit_classes(root):
    for kind, name in enumerate("ab"):
        for i in range(5):
            write_tiff(f"{root}/{name}/{i}.tif", np.roll(noise("u2", (32, 32)) >> 4 + kind, i))


def test_a_sliver_of_the_range_draws_a_warning_until_levels_are_given():
    def advice(done):
        return [line for line in warnings_in(done) if "--levels" in line]

    twelve_bit_classes("parts")
    for done in (
        run("data", "parts"),
        finetune("parts", "--epochs", "1", output="plain"),
        run("eval", "plain", "parts", "--device", DEVICE),
        run("predict", "plain", "parts/a", "--device", DEVICE),
    ):
        assert len(advice(done)) == 1 and "--levels 0,4095" in advice(done)[0]
    assert not advice(finetune("parts", "--epochs", "1", "--levels", "0,4095"))
    assert not advice(run("predict", "tuned", "parts/a", "--device", DEVICE))
    wrong = run("eval", "tuned", "parts", "--levels", "0,1", "--device", DEVICE)
    assert "lie outside their range of 0 to 1" in advice(wrong)[0]


def test_levels_are_saved_resumed_and_exported():
    def scores(model, *options):
        return run("predict", model, "parts/a/0.tif", "--device", DEVICE, *options).stdout

    twelve_bit_classes("parts")
    finetune("parts", "--epochs", "1", "--levels", "100,4000")
    refused = finetune("parts", "--epochs", "2", "--resume", "--levels", "0,4095", status=1)
    assert "levels" in refused.stderr
    finetune("parts", "--epochs", "2", "--resume")
    run("export", "tuned", "-o", "tuned.onnx")
    metadata = {entry.key: entry.value for entry in onnx.load("tuned.onnx").metadata_props}
    assert json.loads(metadata["preprocessing"])["levels"] == [100, 4000]
    assert scores("tuned") == scores("tuned.onnx") == scores("tuned", "--levels", "100,4000")
    assert scores("tuned") != scores("tuned", "--levels", "0,65535")


@pytest.mark.parametrize("kind", ["u1", "u2", "i8", "f4", "bool", "palette"])
def test_masks_may_be_tiffs_and_pictures_show_the_levels(kind):
    mask = np.zeros((32, 32), "u1")
    mask[8:16] = 1
    pixels = (1000 + 2000 * mask.astype("u2")).astype("u2")
    for i in range(4):
        write_tiff(f"set/images/{i}.tif", pixels)
        if kind == "palette":
            write_tiff(f"set/masks/{i}.tif", mask, colormap=noise("u2", (3, 256)))
        else:
            write_tiff(f"set/masks/{i}.tif", mask.astype(kind))
    finetune("set", "--epochs", "1", "--levels", "0,4000")
    assert [row["count"] for row in evaluate("set")["classes"]] == [4 * 24 * 32, 4 * 8 * 32]
    run("predict", "tuned", "set/images/0.tif", "-o", "out", "--device", DEVICE)
    colours = np.asarray(Image.open("out/0.mask.png").convert("RGB"), int)
    shown = np.rint(pixels / 4000 * 255)[..., None]
    assert np.array_equal(Image.open("out/0.overlay.png"), (colours + shown) // 2)


@pytest.mark.parametrize("kind", ["AVIF", "bands", "text"])
def test_a_format_that_cannot_be_read_is_reported_before_training(kind):
    class_folders("photos", a=20, b=20)
    if kind == "AVIF":
        save("photos/b/z.jpg", noise("u1"), format="AVIF")
    elif kind == "bands":
        write_tiff("photos/b/z.jpg", noise("u2", (*SIZE, 5)), photometric=1, planarconfig="contig")
    else:
        Path("photos/b/z.jpg").write_text("<html>not found</html>")
    assert "b/z.jpg" in understood("photos")["warnings"][0]
    done = finetune("photos", "--batch", "2", status=1)
    assert "b/z.jpg" in done.stderr and "1 of 41 images cannot be read" in done.stderr
    assert not done.stdout and not Path("tuned/checkpoint.safetensors").exists()
    finetune("photos", "--epochs", "1", "--skip-bad")
