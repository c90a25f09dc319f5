"""Datasets and their batches, against NumPy, Pillow and torchvision."""

import colorsys
import gzip
import re

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import datasets, transforms

import idx_files
import plait


def numbered(count):
    return plait.Dataset(np.arange(count)[:, None] * np.ones(3, np.float32), np.arange(count))


def labels_of(batches):
    return [batch[-1].tolist() for batch in batches]


def everything(dataset, key=None):
    return [x.numpy() for x in dataset.read(list(range(len(dataset))), key)]


@pytest.mark.parametrize("prefetch", [0, 1, 5])
def test_an_epoch_has_each_example_once_and_follows_the_seed(prefetch, device):
    loader = plait.DataLoader(numbered(10), 4, prefetch=prefetch)
    plait.seed(1)
    first, second = list(loader), labels_of(loader)
    assert [len(labels) for labels in second] == [4, 4, 2]
    assert sorted(np.concatenate(second)) == list(range(10))
    assert labels_of(first) != second
    for x, labels in first:
        assert x.device == "cpu"
        assert x.tolist() == [[label] * 3 for label in labels.tolist()]
    plait.seed(1)
    assert labels_of(plait.DataLoader(numbered(10), 4)) == labels_of(first)


def test_order_a_short_last_batch_and_a_late_start():
    ordered = plait.DataLoader(numbered(5), 2, shuffle=False, drop_last=True)
    assert (len(ordered), labels_of(ordered)) == (2, [[0, 1], [2, 3]])
    loader = plait.DataLoader(numbered(50), 8)
    assert labels_of(loader.epoch(7, first=3)) == labels_of(loader.epoch(7))[3:]
    assert labels_of(plait.DataLoader(numbered(0))) == []


def test_every_order_is_as_likely():
    loader = plait.DataLoader(numbered(3), prefetch=0)
    _, counts = np.unique(
        [labels_of(loader.epoch(key))[0] for key in range(1200)], axis=0, return_counts=True
    )
    # Four standard deviations.
    assert len(counts) == 6 and np.abs(counts - 200).max() < 52


def test_arrays_of_any_layout_and_dtype(device):
    x = np.arange(24.0).reshape(2, 3, 4).T[::-1]
    arrays = x, torch.arange(4), [True, False, True, True], plait.arange(4).astype("float16")
    for found, array in zip(plait.Dataset(*arrays).read([3, 0, 3]), arrays, strict=True):
        np.testing.assert_array_equal(found, np.asarray(array)[[3, 0, 3]], strict=True)


def test_a_split_is_the_same_in_every_run():
    rest, held = (everything(part)[1].tolist() for part in numbered(20).split(0.25))
    assert (len(held), sorted(rest + held)) == (5, list(range(20)))
    plait.seed(5)
    assert everything(numbered(20).split(0.25)[1])[1].tolist() == held
    assert everything(numbered(20).split(0.25, seed=1)[1])[1].tolist() != held


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: plait.Dataset(np.ones((3, 2)), np.ones(4)), r"\[3, 2\] and \[4\]"),
        (lambda: plait.Dataset(), "at least one tensor"),
        (lambda: numbered(3).read([3]), "3 examples has no example 3"),
        (lambda: numbered(3).subset([-1]), "no example -1"),
        (lambda: numbered(3).split(20), "between 0 and 1, not 20"),
        (lambda: numbered(3).split(0.01), "leaves one of the parts empty"),
        (lambda: plait.DataLoader(numbered(3), 0), "batch_size must be at least 1"),
        (lambda: plait.DataLoader(numbered(3), 2).epoch(0, 3), "2 batches has no batch 3"),
        (lambda: plait.mnist_dataset("nowhere"), "no file train-images-idx3-ubyte.* in nowhere"),
        (lambda: plait.image_folder("nowhere"), "cannot read nowhere: No such file"),
        (lambda: plait.image_folder("nowhere", hue=0.6), "hue must be from 0 to 0.5"),
        (lambda: plait.image_folder("nowhere", crop=0), "crop must be above 0"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(plait.Error, match=message):
        mistake()


def two_members(contents):
    return gzip.compress(contents[:9]) + gzip.compress(contents[9:])


@pytest.mark.parametrize("pack", [bytes, gzip.compress, two_members])
@pytest.mark.parametrize("dtype", idx_files.CODES)
def test_idx_files(dtype, pack, tmp_path):
    array = np.random.default_rng(0).integers(-30000, 30000, (300, 2, 3)).astype(dtype)
    (tmp_path / "x.gz").write_bytes(pack(idx_files.encode(array)))
    np.testing.assert_array_equal(plait.load_idx(tmp_path / "x.gz"), array, strict=True)


WHOLE = idx_files.encode(np.arange(200, dtype=np.uint8).reshape(50, 4))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (WHOLE[:-1], "truncated.*200 bytes, but there are 199"),
        (WHOLE[:7], "ends within its header"),
        (gzip.compress(WHOLE)[:-20], "compressed data ends early"),
        (gzip.compress(WHOLE)[:-8] + bytes(8), "damaged"),
        (b"\0\0\x08\x03" + b"\xff" * 12, "too large"),
        (b"label,pixel1", "not an IDX file"),
    ],
    ids=range(6),
)
def test_a_bad_idx_file_is_named(contents, message, tmp_path):
    (tmp_path / "bad").write_bytes(contents)
    with pytest.raises(plait.Error, match=f"cannot read .*bad: .*{message}"):
        plait.load_idx(tmp_path / "bad")


def test_fashion_mnist_under_the_names_that_it_goes_by(tmp_path):
    images, labels = idx_files.fashion_test_set()
    paths = tmp_path / "t10k-images.idx3-ubyte", tmp_path / "t10k-labels-idx1-ubyte"
    for path, array in zip(paths, (images, labels), strict=True):
        path.write_bytes(idx_files.encode(array))
    for folder in (idx_files.FASHION_MNIST, tmp_path):
        x, y = everything(plait.mnist_dataset(folder, train=False))
        np.testing.assert_array_equal(x, images[:, None] / np.float32(255), strict=True)
        np.testing.assert_array_equal(y, labels.astype(np.int64), strict=True)
    with pytest.raises(plait.Error, match="not inputs and their labels"):
        plait.idx_dataset(*reversed(paths))


def save(path, pixels, mode="RGB"):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(pixels, np.uint8)).convert(mode).save(path)


@pytest.fixture
def photos(tmp_path):
    folder = tmp_path / "mes données"
    files = {
        "café crème/ñ 1.JPG": (40, 60, "RGB"),
        "café crème/deep/er.png": (33, 20, "RGBA"),
        "Zebra/b.Jpeg": (16, 16, "L"),
        "Zebra/a.PNG": (9, 70, "P"),
        "ant/only.png": (1, 1, "RGB"),
    }
    for name, (*size, mode) in files.items():
        save(folder / name, np.random.default_rng(0).integers(0, 256, (*size, 3)), mode)
    return folder


def test_a_folder_reads_as_in_torchvision_whatever_else_lies_in_it(photos, device):
    steps = transforms.Resize(16), transforms.CenterCrop(14), transforms.ToTensor()
    normalize = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    theirs = datasets.ImageFolder(photos, transforms.Compose([*steps, normalize]))
    expected = [theirs[index] for index in np.argsort([path for path, _ in theirs.samples])]
    strays = ".DS_Store README.txt ant/Thumbs.db ant/._only.png ant/desktop.ini __MACOSX/a.png"
    for name in [*strays.split(), ".ipynb_checkpoints/a.png", "ant/.thumbnails/a.png"]:
        (photos / name).parent.mkdir(exist_ok=True)
        (photos / name).write_bytes(b"no picture")

    ours = plait.image_folder(photos, 14)
    x, labels = everything(ours)
    assert ours.classes == theirs.classes == ["Zebra", "ant", "café crème"]
    assert labels.tolist() == [label for _, label in expected]
    np.testing.assert_allclose(x, np.stack([image for image, _ in expected]), atol=1e-5)


def test_classes_that_are_given(photos):
    dataset = plait.image_folder(
        photos, (4, 6), classes=["café crème", "absent", "ant", "Zebra"], channels=1, layout="nhwc"
    )
    x, labels = everything(dataset)
    assert (x.shape, labels.tolist()) == ((5, 4, 6, 1), [3, 3, 2, 0, 0])
    with pytest.raises(plait.Error, match="Zebra is not among the classes"):
        plait.image_folder(photos, classes=["ant"])


def test_folders_without_pictures(photos):
    with pytest.raises(plait.Error, match="must hold a folder of pictures for each class"):
        plait.image_folder(photos / "ant")
    (photos / "empty").mkdir()
    with pytest.raises(plait.Error, match=r"no pictures in .*empty"):
        plait.image_folder(photos)


@pytest.mark.parametrize("prefetch", [0, 2])
@pytest.mark.parametrize("name", ["café crème/ñ 1.JPG", "Zebra/a.PNG"])
def test_a_corrupt_picture_is_named(name, prefetch, photos):
    (photos / name).write_bytes((photos / name).read_bytes()[:700])
    with pytest.raises(plait.Error, match=re.escape(f"cannot read {photos / name}")):
        list(plait.DataLoader(plait.image_folder(photos, 8), 2, prefetch=prefetch))


def test_a_variation_follows_from_the_key_and_the_example_alone(photos):
    colours = {"brightness": 0.3, "contrast": 0.3, "saturation": 0.3, "hue": 0.1}
    varied = plait.image_folder(photos, 8, crop=0.3, flip=True, **colours)
    x, _ = everything(varied, key=1)
    np.testing.assert_array_equal(varied.subset([4, 0]).read([1], 1)[0], x[:1])
    assert all((x != everything(varied, key=2)[0]).any((1, 2, 3)))
    plain, _ = everything(plait.image_folder(photos, 8))
    np.testing.assert_array_equal(everything(varied)[0], plain)
    (unvaried, _), *_ = plait.DataLoader(varied, shuffle=False, augment=False)
    np.testing.assert_array_equal(unvaried, plain)


def variations(folder, pixels, size=None, **augmentation):
    save(folder / "class" / "picture.png", pixels)
    size = size or np.shape(pixels)[:2]
    dataset = plait.image_folder(folder, size, preset="none", layout="nhwc", **augmentation)
    return np.concatenate([dataset.read([0], key)[0] for key in range(200)])


def test_half_of_the_pictures_are_mirrored(tmp_path):
    pixels = np.arange(18).reshape(2, 3, 3)
    x = variations(tmp_path, pixels, flip=True)
    mirrored = (x == pixels[:, ::-1]).all((1, 2, 3))
    assert (x[~mirrored] == pixels).all() and 70 < mirrored.sum() < 130


def test_crops_lie_anywhere_and_keep_the_proportions(tmp_path):
    # Red and green tell a pixel's row and column.
    pixels = np.dstack([*np.indices((100, 250)), np.zeros((100, 250))])
    x = variations(tmp_path, pixels, 250, crop=0.25, resampling="nearest")[..., :2]
    first, last = x[:, 0, 0], x[:, -1, -1]
    height, width = (last - first + 1).T
    assert 50 <= height.min() < 55 and 95 < height.max() <= 100
    assert 0.73 < (width / height).min() < 0.8 and 1.25 < (width / height).max() < 1.36
    assert (first.min(0) < 5).all() and (last.max(0) > [95, 245]).all()


@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation"])
def test_colours_change_as_in_torchvision(name, tmp_path):
    pixels = np.random.default_rng(0).integers(80, 160, (6, 6, 3))
    adjust = getattr(transforms.functional, f"adjust_{name}")
    image = torch.tensor(pixels / 255).permute(2, 0, 1)
    origin = 255 * adjust(image, 0).permute(1, 2, 0).numpy()
    x, direction = variations(tmp_path, pixels, **{name: 0.4}) - origin, pixels - origin
    factors = (x * direction).sum((1, 2, 3)) / np.square(direction).sum()
    assert 0.59 < factors.min() < 0.65 and 1.35 < factors.max() < 1.41
    # One factor explains all samples, but for rounding and the last digit of torchvision's grey.
    bounds = np.sort([(x - 0.52) / direction, (x + 0.52) / direction], axis=0)
    assert (bounds[0].max((1, 2, 3)) <= bounds[1].min((1, 2, 3))).all()


def test_hue_turns_colours_and_leaves_grey(tmp_path):
    x = variations(tmp_path, [[[80, 160, 160], [90, 90, 90]]], hue=0.25)
    hues = [colorsys.rgb_to_hsv(*colour)[0] for colour in x[:, 0, 0]]
    assert 0.24 < min(hues) < 0.28 and 0.72 < max(hues) < 0.76
    assert (x[:, 0, 1] == 90).all()
