"""torch.compile(module, backend="plait") against the module itself."""

import pytest
import torch
from torch import nn

import plait._dynamo
from onnx_graphs import assert_close
from test_torch import IDS, IMAGES, bert, seeded_cnn

pytestmark = pytest.mark.filterwarnings("error:plait leaves")


@pytest.fixture(autouse=True)
def models(monkeypatch):
    """The Models that the test has made."""
    torch.compiler.reset()
    made, load = [], plait._dynamo.load_program
    monkeypatch.setattr(
        plait._dynamo, "load_program", lambda *given: made.append(load(*given)) or made[-1]
    )
    return made


def assert_same(ours, theirs):
    assert_close(ours.detach().cpu().numpy(), theirs.detach().cpu().numpy(), 1e-4)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_a_cnn_at_several_batch_sizes(mode, models):
    module = seeded_cnn()
    compiled = torch.compile(module, backend="plait")
    with mode():
        for batch in (4, 3, 2):
            assert_same(compiled(IMAGES[:batch]), module(IMAGES[:batch]))
    # The second has an open batch. The weights are in them, and not among their inputs.
    assert [[spec.shape[0] for spec in model.inputs] for model in models] == [[4], [None]]


@torch.no_grad()
def test_a_transformer_with_open_sizes(models):
    module = bert()
    compiled = torch.compile(module, backend="plait", dynamic=True)
    for ids in (IDS, IDS[:2, :5].clone(), IDS.repeat(2, 2)):
        assert_same(compiled(ids, attention_mask=ids > 9).logits, module(ids, ids > 9).logits)
    assert len(models) == 1


@torch.no_grad()
def test_it_follows_weights_that_change_and_modules_that_share_its_code():
    module, other = seeded_cnn(), seeded_cnn()
    other[0].weight.neg_()
    compiled = torch.compile(module, backend="plait")
    compiled(IMAGES)
    module[1].running_mean += 1
    module[-1].weight *= 2
    assert_same(compiled(IMAGES), module(IMAGES))
    assert_same(torch.compile(other, backend="plait")(IMAGES), other(IMAGES))


def test_gradients_come_from_pytorch():
    module, twin = seeded_cnn(), seeded_cnn()
    torch.compile(module, backend="plait")(IMAGES).square().sum().backward()
    twin(IMAGES).square().sum().backward()
    assert_same(module[0].weight.grad, twin[0].weight.grad)


def test_a_function_with_a_branch_on_data_and_with_numbers(models):
    def function(x, count):
        y = x.sin() * count
        return y.relu() if y.sum() > 0 else y[:count] - 1

    compiled = torch.compile(function, backend="plait")
    for x, count in [(IMAGES + 1, 2), (IMAGES - 1, 2), (IMAGES - 1, 3), (IMAGES - 1, 4)]:
        assert_same(compiled(x, count), function(x, count))
    assert models


@pytest.mark.parametrize(
    ("module", "reason"),
    [
        (nn.Dropout(0.5), "training mode"),
        (nn.BatchNorm2d(3), "training mode|writes to"),
        (lambda x: x[0].add_(1), "writes to an input"),
    ],
)
def test_what_is_no_inference_is_left_to_pytorch(module, reason, models):
    given = [IMAGES.clone(), IMAGES.clone()]
    torch.manual_seed(0)
    with pytest.warns(UserWarning, match=reason):
        ours = torch.compile(module, backend="plait")(given[0])
    torch.manual_seed(0)
    assert_same(ours, module(given[1]))
    assert torch.equal(*given)
    assert not models
