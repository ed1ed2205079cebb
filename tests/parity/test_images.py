"""Decoding and resizing, against Pillow."""

import numpy as np
import pytest
from binding import Graph, call, load_image, sized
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


def preprocess(pixels, **settings):
    graph = Graph()
    model = graph.model(graph.abs(graph.input([-1, 3, -1, -1])))
    unchanged = sized("preprocessing", mean=(0, 0, 0), std=(1, 1, 1), **settings)
    call("model_set_preprocessing", model.handle, unchanged)
    return model.run(pixels)[0].transpose(1, 2, 0)


@pytest.mark.parametrize("size", [(224, 224), (37, 91), (1500, 2000)])
@pytest.mark.parametrize("kind", [0, 1], ids=["bilinear", "bicubic"])
def test_resizing_is_antialiased_as_in_pillow(kind, size, data):
    pixels = as_pillow_shows(data / "images/exif/Portrait_1.jpg")
    expected = Image.fromarray(pixels).resize(size, [Image.BILINEAR, Image.BICUBIC][kind])
    resized = preprocess(pixels, width=size[0], height=size[1], fit=1, filter=kind)
    assert largest_difference(resized, np.asarray(expected)) == 0


def test_the_centre_crop_is_torchvisions(data):
    for path in sorted((data / "imagenet").glob("*.JPEG"))[:20]:
        pixels = as_pillow_shows(path)
        expected = functional.center_crop(functional.resize(Image.fromarray(pixels), 256), 224)
        assert largest_difference(preprocess(pixels), np.asarray(expected)) == 0, path.name
