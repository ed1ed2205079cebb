"""Decoding and resizing, against Pillow."""

import numpy as np
import pytest
from binding import Graph, Unsupported, call, load_image, sized
from PIL import Image, ImageOps
from torchvision.transforms import functional


def as_pillow_shows(path):
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit grey.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image.convert("RGB"))


def largest_difference(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(np.float64) - b).max()


@pytest.mark.filterwarnings("ignore:Palette images")
def test_awkward_files_decode_as_in_pillow(data):
    files = sorted((data / "images").glob("*/*.[jp][pn]g"))
    assert len(files) > 20
    # Narrowing 16 bits, and converting CMYK, may round the other way.
    wrong = [f.name for f in files if largest_difference(load_image(f), as_pillow_shows(f)) > 1]
    assert not wrong


@pytest.mark.parametrize("ending", ["bmp", "gif", "tga", "ppm"])
def test_other_formats_decode_as_in_pillow(ending, data, tmp_path):
    path = tmp_path / f"photo.{ending}"
    Image.open(data / "images/jpeg/flower.jpg").resize((61, 47)).save(path)
    assert largest_difference(load_image(path), as_pillow_shows(path)) == 0


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L"])
@pytest.mark.parametrize("lossless", [False, True])
def test_webp_decodes_as_in_pillow(mode, lossless, data, tmp_path):
    photo = Image.open(data / "images/jpeg/flower.jpg").resize((61, 47)).convert(mode)
    if mode == "RGBA":
        photo.putalpha(photo.convert("L"))
    photo.save(tmp_path / "still.webp", lossless=lossless)
    later = [ImageOps.mirror(photo)]
    photo.save(tmp_path / "moving.webp", lossless=lossless, save_all=True, append_images=later)
    for path in tmp_path.iterdir():
        assert largest_difference(load_image(path), as_pillow_shows(path)) == 0, path.name
        path.write_bytes(path.read_bytes()[:-20])
        with pytest.raises(RuntimeError, match=f"{path.name}: the WebP is damaged"):
            load_image(path)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_every_format_is_turned_upright_whatever_its_name(kind, orientation, data, tmp_path):
    path = tmp_path / "été 写真.BMP"
    exif = Image.Exif()
    exif[0x112] = orientation
    Image.open(data / "images/jpeg/flower.jpg").resize((61, 47)).save(path, kind, exif=exif)
    assert largest_difference(load_image(path), as_pillow_shows(path)) == 0


@pytest.mark.parametrize(("ending", "name"), [("avif", "HEIC or AVIF"), ("jp2", "JPEG 2000")])
def test_unsupported_formats_are_named(ending, name, tmp_path):
    path = tmp_path / f"photo.{ending}"
    Image.new("RGB", (16, 16)).save(path)
    with pytest.raises(Unsupported, match=f"{path.name}: {name} images are not supported"):
        load_image(path)


def preprocess(pixels, pixel_format=0, **settings):
    graph = Graph()
    model = graph.model(graph.abs(graph.input([-1, 3, -1, -1])))
    unchanged = sized("preprocessing", mean=(0, 0, 0), std=(1, 1, 1), **settings)
    call("model_set_preprocessing", model.handle, unchanged)
    return model.run(pixels, pixel_format=pixel_format)[0].transpose(1, 2, 0)


@pytest.mark.parametrize("size", [(224, 224), (37, 91), (1500, 2000)])
@pytest.mark.parametrize("kind", [0, 1], ids=["bilinear", "bicubic"])
def test_resizing_is_antialiased_as_in_pillow(kind, size, data):
    pixels = as_pillow_shows(data / "images/exif/Portrait_1.jpg")
    expected = Image.fromarray(pixels).resize(size, [Image.BILINEAR, Image.BICUBIC][kind])
    resized = preprocess(pixels, width=size[0], height=size[1], fit=1, filter=kind)
    assert largest_difference(resized, np.asarray(expected)) == 0


@pytest.mark.parametrize("kind", [0, 1], ids=["bilinear", "bicubic"])
def test_shrinking_a_large_photo_matches_pillow(kind, data):
    """The stripes are finer than the output can show, so they must blend."""
    photo = Image.open(data / "images/exif/Portrait_1.jpg").resize((3024, 4032))
    pixels = np.array(photo)
    pixels[:, ::3] //= 4
    method = [Image.BILINEAR, Image.BICUBIC][kind]
    expected = np.asarray(Image.fromarray(pixels).resize((224, 224), method))
    assert largest_difference(preprocess(pixels, fit=1, filter=kind), expected) == 0
    aliased = np.asarray(Image.fromarray(pixels).resize((224, 224), Image.NEAREST))
    assert largest_difference(aliased, expected) > 100


@pytest.mark.parametrize(
    ("pixel_format", "channels"),
    [(1, [2, 1, 0]), (2, [0, 1, 2, 0]), (3, [2, 1, 0, 1])],
    ids=["bgr", "rgba", "bgra"],
)
def test_a_camera_frame_with_padded_rows_is_resized_as_its_photo(pixel_format, channels, data):
    photo = Image.open(data / "images/exif/Portrait_1.jpg").resize((1920, 1080))
    frame = np.full((1080, 1931, len(channels)), 255, np.uint8)[:, :1920]
    frame[...] = np.asarray(photo)[..., channels]
    expected = functional.center_crop(functional.resize(photo, 256), 224)
    assert largest_difference(preprocess(frame, pixel_format), np.asarray(expected)) == 0


def test_noise_of_any_size_is_resized_as_in_pillow():
    draws = np.random.default_rng(0)
    for case in range(100):
        height, width, *size = map(int, draws.integers(1, [90, 90, 40, 40]))
        pixels = draws.choice(np.array([0, 255], np.uint8), (height, width, 3))
        method = [Image.BILINEAR, Image.BICUBIC][case % 2]
        # Across, then down. Left to itself, Pillow 13 takes tall images in the other order.
        expected = Image.fromarray(pixels).resize((size[0], height), method).resize(size, method)
        resized = preprocess(pixels, width=size[0], height=size[1], fit=1, filter=case % 2)
        assert largest_difference(resized, np.asarray(expected)) == 0, (pixels.shape, size)


def test_the_centre_crop_is_torchvisions(data):
    for path in sorted((data / "imagenet").glob("*.JPEG"))[:20]:
        pixels = as_pillow_shows(path)
        expected = functional.center_crop(functional.resize(Image.fromarray(pixels), 256), 224)
        assert largest_difference(preprocess(pixels), np.asarray(expected)) == 0, path.name
