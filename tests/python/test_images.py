"""Decoding, encoding and preparing images, against Pillow and torchvision."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image, ImageOps

import plait

CAT_PATH = Path(__file__).parents[2] / "examples" / "cat.png"
CAT = Image.open(CAT_PATH).convert("RGB")
# Odd sizes leave partial JPEG blocks, and partial bytes in PNG rows.
PATCH = CAT.crop((130, 80, 183, 117))
RESAMPLINGS = ["nearest", "bilinear", "bicubic", "lanczos"]


def noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max + 1, shape, dtype)


def encode(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def pillow_decode(contents, mode="RGB"):
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(contents)))
    return np.atleast_3d(upright.convert("RGB").convert(mode))


def assert_pixels(actual, expected):
    assert_array_equal(actual.numpy(), np.asarray(expected), strict=True)


def rgb_png(height, width, scanlines, depth=8, interlaced=False):
    """For the kinds of PNG that Pillow does not write."""
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, depth, 2, 0, 0, interlaced),
        b"IDAT" + zlib.compress(b"".join(b"\0" + line.tobytes() for line in scanlines)),
        b"IEND",
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def interlaced_png(pixels):
    # Adam7: the first row and column of each pass, and their steps.
    passes = ["0088", "0488", "4084", "0244", "2042", "0122", "1021"]
    grids = [pixels[y::dy, x::dx] for y, x, dy, dx in (map(int, digits) for digits in passes)]
    return rgb_png(*pixels.shape[:2], [row for grid in grids for row in grid], interlaced=True)


def translucent(mode):
    image = PATCH.convert(mode)
    image.putalpha(Image.fromarray(noise(PATCH.height, PATCH.width)))
    return image


JPEG = encode(PATCH, "JPEG")
FILES = {
    "png": encode(PATCH, "PNG"),
    "png grey": encode(PATCH.convert("L"), "PNG"),
    "png 1 bit": encode(PATCH.convert("1"), "PNG"),
    "png palette": encode(PATCH.quantize(200), "PNG"),
    "png 2-bit palette": encode(PATCH.quantize(4), "PNG", bits=2),
    "png transparent index": encode(PATCH.quantize(16), "PNG", transparency=3),
    "png transparent colour": encode(PATCH, "PNG", transparency=PATCH.getpixel((0, 0))),
    "png alpha": encode(translucent("RGB"), "PNG"),
    "png grey alpha": encode(translucent("L"), "PNG"),
    "png interlaced": interlaced_png(np.asarray(PATCH)),
    "png 16 bits": rgb_png(5, 7, noise(5, 7, 3, dtype=np.uint16), depth=16),
    "png animated": encode(PATCH, "PNG", save_all=True, append_images=[ImageOps.invert(PATCH)]),
    "png broken profile": encode(PATCH, "PNG", icc_profile=bytes(200)),
    "png trailing bytes": encode(PATCH, "PNG") + b"trailer",
    "jpeg": JPEG,
    "jpeg 4:4:4": encode(PATCH, "JPEG", subsampling="4:4:4", quality=100),
    "jpeg 4:2:2": encode(PATCH, "JPEG", subsampling="4:2:2"),
    "jpeg progressive": encode(PATCH, "JPEG", progressive=True),
    "jpeg restarts": encode(PATCH, "JPEG", restart_marker_blocks=2),
    "jpeg grey": encode(PATCH.convert("L"), "JPEG"),
    "jpeg rgb": encode(PATCH, "JPEG", keep_rgb=True),
    "jpeg cmyk": encode(Image.frombytes("CMYK", (9, 7), noise(7, 9, 4).tobytes()), "JPEG"),
    "jpeg with a second picture": encode(PATCH, "MPO", save_all=True, append_images=[CAT]),
    "jpeg stray bytes": JPEG[:-2] + bytes(40) + JPEG[-2:],
    "jpeg trailing bytes": JPEG + b"trailer",
}


@pytest.mark.parametrize("name", FILES)
def test_decoding_equals_pillow(name):
    assert_pixels(plait.decode_image(FILES[name]), pillow_decode(FILES[name]))
    assert_pixels(plait.decode_image(FILES[name], channels=1), pillow_decode(FILES[name], "L"))


@pytest.mark.parametrize("values", [[0, 200, 255], [1, 1000, 4095], [3, 300, 65535]])
def test_16_bit_grey_keeps_its_values(values):
    samples = np.array([values], np.uint16)
    contents = encode(Image.fromarray(samples), "PNG")
    assert_pixels(plait.decode_image(contents, channels=1)[..., 0], samples)
    assert_pixels(plait.decode_image(contents), np.dstack([samples] * 3))
    assert_array_equal(Image.open(io.BytesIO(plait.encode_png(samples))), samples, strict=True)


def test_16_bit_colours_keep_their_values_unless_they_are_a_photograph():
    samples = noise(5, 7, 3, dtype=np.uint16) >> 4
    assert_pixels(plait.decode_image(rgb_png(5, 7, samples.astype(">u2"), depth=16)), samples)


def test_16_bit_grey_is_resized_in_16_bits():
    samples = noise(9, 12, dtype=np.uint16)
    expected = Image.fromarray(samples).resize((7, 20), Image.Resampling.BILINEAR)
    assert_allclose(plait.resize_image(samples, (20, 7)).numpy(), expected, rtol=0, atol=1)


def test_16_bit_samples_get_their_scale_or_are_refused():
    def prepared(*values):
        return plait.preprocess(np.array([values], np.uint16), preset="none").flatten().tolist()

    assert prepared(0, 200, 255) == [0, 200, 255]
    assert prepared(0, 200 * 257, 65535) == [0, 200, 255]
    with pytest.raises(plait.Error, match="reach only 4095 of 65535"):
        prepared(0, 200, 4095)
    scaled = plait.normalize_image(np.array([[0, 819, 4095]], np.uint16), 0, 1, max_value=4095)
    assert_allclose(scaled.numpy(), [[0, 0.2, 1]], rtol=1e-6)


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize(("kind", "byte_order"), [("JPEG", "<"), ("JPEG", ">"), ("PNG", ">")])
def test_a_photo_is_turned_upright(kind, byte_order, orientation):
    exif = Image.Exif()
    exif.endian = byte_order
    exif.update({ExifTags.Base.Make: "camera", ExifTags.Base.Orientation: orientation})
    contents = encode(PATCH, kind, exif=exif.tobytes())
    assert_pixels(plait.decode_image(contents), pillow_decode(contents))


def test_broken_exif_data_is_ignored():
    contents = encode(PATCH, "JPEG", exif=b"Exif\0\0MM\0*\xff\xff\xff\xf0")
    assert_pixels(plait.decode_image(contents), pillow_decode(JPEG))


def test_the_contents_choose_the_decoder(tmp_path):
    (tmp_path / "really a jpeg.png").write_bytes(JPEG)
    assert_pixels(plait.load_image(tmp_path / "really a jpeg.png"), pillow_decode(JPEG))


@pytest.mark.parametrize("name", ["png", "jpeg", "jpeg progressive"])
def test_every_truncation_is_an_error(name):
    for length in range(8, len(FILES[name])):
        with pytest.raises(plait.Error, match="image is truncated"):
            plait.decode_image(FILES[name][:length])


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "it is not a PNG or JPEG image"),
        (encode(PATCH, "GIF"), "it is a GIF image, not a PNG or JPEG"),
        (encode(PATCH, "WEBP"), "it is a WebP image"),
        (encode(PATCH, "TIFF"), "it is a TIFF image"),
        (FILES["png"][:-509] + bytes(9) + FILES["png"][-500:], "PNG image is damaged"),
        (JPEG[:-200] + JPEG[-2:], "JPEG image is damaged"),
        (rgb_png(100_000, 100_000, []), "100000 by 100000 pixels is above the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_decoded(contents, cause):
    with pytest.raises(plait.Error, match=cause):
        plait.decode_image(contents)


@pytest.mark.parametrize(
    ("channels", "mode"), [((), "L"), ((1,), "L"), ((2,), "LA"), ((3,), "RGB"), ((4,), "RGBA")]
)
def test_pillow_reads_what_is_saved(tmp_path, device, channels, mode):
    pixels = noise(6, 9, *channels)
    plait.save_image(tmp_path / "x.png", plait.tensor(pixels)[::-1])
    with Image.open(tmp_path / "x.png") as saved:
        assert saved.mode == mode
        assert_array_equal(saved, pixels[::-1].squeeze())


@settings(max_examples=400)
@given(st.lists(st.integers(1, 90), min_size=4, max_size=4), st.sampled_from(RESAMPLINGS))
def test_resizing_equals_pillow(sizes, resampling):
    rows, columns, height, width = sizes
    pixels = noise(rows, columns, 3)
    expected = Image.fromarray(pixels).resize((width, height), Image.Resampling[resampling.upper()])
    assert_pixels(plait.resize_image(pixels, (height, width), resampling=resampling), expected)


@pytest.mark.parametrize("resampling", RESAMPLINGS)
@pytest.mark.parametrize("image", [CAT, CAT.rotate(90, expand=True), CAT.convert("L")])
@pytest.mark.parametrize("side", [17, 256, 300, 777])
def test_resizing_the_shorter_side_equals_torchvision(image, side, resampling):
    from torchvision.transforms import InterpolationMode, functional

    expected = functional.resize(image, side, InterpolationMode(resampling))
    assert_pixels(plait.resize_image(np.array(image), side, resampling=resampling), expected)


@given(st.integers(1, PATCH.height), st.integers(1, PATCH.width))
def test_cropping_the_centre_equals_torchvision(height, width):
    from torchvision.transforms import functional

    expected = functional.center_crop(PATCH, [height, width])
    assert_pixels(plait.crop_image(np.array(PATCH), (height, width)), expected)


def test_cropping_at_a_position():
    pixels = noise(8, 9)
    assert_pixels(plait.crop_image(pixels, (3, 4), top=5, left=0), pixels[5:8, :4])


@pytest.mark.parametrize("image", [CAT, CAT.rotate(90, expand=True), PATCH])
def test_the_imagenet_preset_equals_torchvision(image, device):
    from torchvision.models import ResNet50_Weights

    batch = plait.preprocess(np.array(image), 224)
    assert batch.device == device
    expected = ResNet50_Weights.IMAGENET1K_V1.transforms()(image)[None].numpy()
    assert_allclose(batch.numpy(), expected, rtol=0, atol=1e-6, strict=True)


@pytest.mark.parametrize(("size", "fraction"), [(224, 0.95), (288, 1.0), (299, 0.875)])
def test_crop_fraction_equals_timm(size, fraction):
    from timm.data import create_transform

    batch = plait.preprocess(np.array(CAT), size, crop_fraction=fraction, resampling="bicubic")
    expected = create_transform(size, crop_pct=fraction, interpolation="bicubic")(CAT)
    assert_allclose(batch.numpy()[0], expected.numpy(), rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "formula"),
    [
        ({"preset": "none"}, lambda x: x),
        ({"preset": "tf"}, lambda x: x / 127.5 - 1),
        ({"preset": "caffe"}, lambda x: x[..., ::-1] - [103.939, 116.779, 123.68]),
        (
            {"preset": "caffe", "mean": [1, 2, 3], "std": 2},
            lambda x: (x[..., ::-1] - [1, 2, 3]) / 2,
        ),
        ({"mean": 0, "std": 1, "crop_fraction": 0}, lambda x: x / 255),
    ],
)
def test_presets_that_stretch(options, formula):
    stretched = np.asarray(CAT.resize((30, 40), Image.Resampling.BILINEAR), np.float64)
    batch = plait.preprocess(np.array(CAT), (40, 30), layout="nhwc", **options)
    assert_allclose(batch.numpy(), formula(stretched)[None], rtol=1e-6, atol=1e-5)


def test_a_grey_image_of_its_own_size():
    pixels = noise(5, 7)
    batch = plait.preprocess(pixels, mean=0.25, std=0.5)
    assert_allclose(batch.numpy(), (pixels[None, None] / 255 - 0.25) / 0.5, atol=1e-6)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x: plait.resize_image(x.astype(np.float32), 4), r"uint8 .* is float32 \[8, 9, 3\]"),
        (lambda x: plait.resize_image(x[None], 4), r"this is uint8 \[1, 8, 9, 3\]"),
        (lambda x: plait.resize_image(x[:0], 4), "not empty"),
        (lambda x: plait.resize_image(x, (0, 4)), r"size must be .* not \[0, 4\]"),
        (lambda x: plait.resize_image(x, 10**5), "above the limit"),
        (lambda x: plait.crop_image(x, 9), "9 by 9 .* leaves the image"),
        (lambda x: plait.crop_image(x, 4, top=-1), "at row -1"),
        (lambda x: plait.normalize_image(x, [0, 0]), "mean has 2 values"),
        (lambda x: plait.normalize_image(x, 0, [1, 0, 1]), "std of 0"),
        (lambda x: plait.preprocess(x.transpose(2, 0, 1), 4), r"this is \[3, 8, 9\]"),
        (lambda x: plait.preprocess(x, 4, crop_fraction=1.5), "crop_fraction .* not 1.5"),
        (lambda x: plait.encode_png(x.transpose(2, 0, 1)), "1 to 4 channels"),
        (lambda x: plait.save_image("photo.jpg", x), r"must end in \.png"),
        (lambda x: plait.decode_image(JPEG, channels=4), "1 or 3 channels, not 4"),
    ],
)
def test_a_wrong_argument(call, cause):
    with pytest.raises(plait.Error, match=cause):
        call(noise(8, 9, 3))
