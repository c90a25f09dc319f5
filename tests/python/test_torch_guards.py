"""An export is one path through a module: at other sizes a Model is right, or refuses."""

import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import plait
from torch_programs import Function, archive, assert_agree, randn

pytestmark = pytest.mark.filterwarnings("ignore")


def padded_mean(_, x):
    if x.shape[0] % 4:
        x = F.pad(x, (0, 4 - x.shape[0] % 4))
    return x.mean()


def with_open_batch(module, *examples, source="module", **options):
    if source == "module":
        dynamic = {f"inputs_{i}": [0] for i in range(len(examples))}
        return plait.from_torch(module, examples, dynamic=dynamic)
    shapes = (tuple({0: Dim.DYNAMIC} for _ in examples),)
    return plait.load(archive(module, *examples, dynamic_shapes=shapes, **options))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"source": "file"},
        {"source": "file", "strict": True},
        {"source": "file", "prefer_deferred_runtime_asserts_over_guards": True},
    ],
    ids=str,
)
def test_a_guard_is_checked_at_each_size(options):
    module = Function(padded_mean)
    model = with_open_batch(module, torch.ones(8), **options)
    assert_agree(model, module, randn(12))
    with pytest.raises(plait.Error, match=r"inputs_0\.size\(\)\[0\] % 4|Mod\(s\d+, 4\)"):
        model(torch.ones(5))


def test_a_saved_model_keeps_its_guards(tmp_path):
    with_open_batch(Function(padded_mean), torch.ones(8)).save(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert session.run(None, {"inputs_0": torch.ones(12).numpy()}) == [1]
    with pytest.raises(Exception, match="out of data bounds"):
        session.run(None, {"inputs_0": torch.ones(5).numpy()})


CONDITIONS = [
    lambda a, b: a == b + 2,
    lambda a, b: a == 2 * b,
    lambda a, b: a * b % 3 != 0 and a != 5,
    lambda a, b: max(a, 3) / 2 < 3.5 and (a * b) ** 0.5 > 2.5,
    lambda a, b: (a > 6) | (-b // 3 == -1),
]


@pytest.mark.parametrize("source", ["module", "file"])
@pytest.mark.parametrize("condition", CONDITIONS)
def test_a_model_takes_just_the_sizes_of_its_path(condition, source):
    module = Function(lambda _, x, y: x.sum() + (1 if condition(len_of(x), len_of(y)) else -1))
    model = with_open_batch(module, torch.ones(4), torch.ones(2), source=source)
    for a, b in [(a, b) for a in range(2, 9) for b in range(2, 6)]:
        if condition(a, b):
            assert_agree(model, module, torch.ones(a), torch.ones(b))
        else:
            with pytest.raises(plait.Error, match="exported"):
                model(torch.ones(a), torch.ones(b))


def len_of(x):
    return x.shape[0]


def test_sizes_that_derive_from_one_dim():
    half = Dim("half", max=10)
    module = Function(lambda _, x, y: x.sum() + y.sum())
    shapes = (({0: 2 * half + 1}, {0: half}),)
    model = plait.load(archive(module, torch.ones(9), torch.ones(4), dynamic_shapes=shapes))
    assert_agree(model, module, torch.ones(7), torch.ones(3))
    for a, b, message in [(8, 3, "% 2 == 0"), (7, 4, "== inputs_1"), (23, 11, "0 to 21")]:
        with pytest.raises(plait.Error, match=message):
            model(torch.ones(a), torch.ones(b))


def test_guards_of_nested_and_keyword_inputs():
    class Module(nn.Module):
        def forward(self, batch, **others):
            x, y = batch["images"][0], others["mask"]
            return x.sum() if x.shape[0] % 2 == 0 and y.shape[0] % 3 == 0 else y.sum()

    dynamic = {"batch_images_0": [0], "mask": [0]}
    examples = ({"images": [torch.ones(4)]},)
    model = plait.from_torch(Module(), examples, kwargs={"mask": torch.ones(3)}, dynamic=dynamic)
    assert model(torch.ones(2), torch.ones(6)).item() == 2
    with pytest.raises(plait.Error, match=r"mask\.size"):
        model(torch.ones(2), torch.ones(4))


def test_an_assertion_on_data_is_checked():
    def halved(_, x, count):
        torch._check((n := count.item()) > 2)
        return x / 2 if n > 2 else x

    model = plait.from_torch(Function(halved), (torch.ones(2), torch.tensor(3)))
    assert model(torch.ones(2), torch.tensor(4)).numpy().tolist() == [0.5, 0.5]
    with pytest.raises(plait.Error, match="assertion failed"):
        model(torch.ones(2), torch.tensor(1))


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize(
    "function",
    [
        lambda _, x: x.squeeze().softmax(0),
        lambda _, x: x - x.mean(0) if x.shape[0] > 1 else x,
        lambda _, x: x.sum(0) / (1 if x.shape[0] == 1 else x.shape[0] - 1),
    ],
)
def test_a_size_of_one_takes_its_own_path(function, batch):
    module = Function(function)
    model = with_open_batch(module, torch.ones(batch, 3))
    for size in (1, 2, 5):
        assert_agree(model, module, randn(size, 3))


@pytest.mark.parametrize(
    "function",
    [
        lambda s, x: F.dropout(x, 1.0, x.shape[0] > 1 and s.training),
        lambda s, x: -x if s.training and x.shape[0] > 1 else x,
    ],
)
def test_a_size_of_one_may_matter_only_in_training(function):
    module = Function(function)
    model = with_open_batch(module, torch.ones(4, 3))
    for size in (1, 2):
        assert_agree(model.train(), module.train(), randn(size, 3))


def test_a_file_refuses_to_squeeze_an_open_axis():
    module = Function(lambda _, x: x.squeeze().softmax(0))
    model = with_open_batch(module, torch.ones(2, 3), source="file")
    with pytest.raises(plait.Error, match="other than 1 on axis 0"):
        model(torch.ones(1, 3))


def test_an_empty_input_that_the_module_asks_about_is_refused():
    model = with_open_batch(Function(lambda _, x: x.mean() if x.numel() > 0 else x.sum()), randn(3))
    with pytest.raises(plait.Error, match="exported only for sizes"):
        model(torch.ones(0))


def test_the_guards_of_pytorchs_own_rules_refuse_nothing():
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.MaxPool2d(2), nn.BatchNorm2d(4)).eval()
    model = plait.from_torch(module, (randn(1, 3, 16, 16),), dynamic={"input": [0, 2, 3]})
    for shape in [(1, 3, 16, 16), (3, 3, 11, 13), (1, 3, 4, 5)]:
        assert_agree(model, module, randn(*shape))
