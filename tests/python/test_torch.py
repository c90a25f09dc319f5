"""Whole PyTorch modules: their interface, their state, training, and files that are not right."""

import collections
import io
import json
import zipfile

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
import transformers
from torch import nn

import plait
import torch_zoo
import zoo
from damage import survives, with_one_value_changed, zipped
from onnx_graphs import assert_close
from torch_programs import (
    Function,
    archive,
    assert_agree,
    assert_gradients_agree,
    randn,
    state_for_torch,
)

pytestmark = pytest.mark.filterwarnings("ignore")

IMAGES = randn(4, 3, 32, 32)
IDS = torch.randint(1, 50, (3, 7), generator=torch.Generator().manual_seed(0))


def cnn():
    block = torchvision.models.resnet.BasicBlock
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), block(8, 8)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5)]
    return nn.Sequential(*layers, *head)


def seeded_cnn():
    return zoo.seeded(cnn, {"x": IMAGES.numpy()})


def bert(**settings):
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 24}
    config = transformers.BertConfig(
        vocab_size=50, num_hidden_layers=2, initializer_range=0.25, **sizes, **settings
    )
    return zoo.seeded(lambda: transformers.BertForSequenceClassification(config))


def gpt2():
    config = transformers.GPT2Config(
        vocab_size=50, n_embd=16, n_layer=2, n_head=2, initializer_range=0.25, use_cache=False
    )
    return zoo.seeded(lambda: transformers.GPT2LMHeadModel(config))


def swin():
    make = torchvision.models.swin_transformer.SwinTransformer
    return zoo.seeded(lambda: make([2, 2], 8, [2, 2], [2, 2], [4, 4], num_classes=5))


def encoder():
    layer = nn.TransformerEncoderLayer(32, 4, 16, batch_first=True)
    return zoo.seeded(lambda: nn.Sequential(nn.Embedding(50, 32), nn.TransformerEncoder(layer, 2)))


SUBJECTS = {
    "cnn": (seeded_cnn, IMAGES),
    "swin": (swin, IMAGES),
    "bert": (bert, IDS),
    "gpt2": (gpt2, IDS),
    "encoder": (encoder, IDS),
    "lstm": (torch_zoo.lstm, randn(2, 5, 32)),
}


@pytest.mark.parametrize("name", SUBJECTS)
def test_answers_and_gradients(name, device):
    make, x = SUBJECTS[name]
    module = make()
    model = plait.from_torch(module, (x,))
    assert_agree(model, module, x)
    assert_gradients_agree(model, module, x)


@pytest.mark.parametrize("name", SUBJECTS)
def test_open_sizes_survive_saving_as_onnx(name, tmp_path):
    make, x = SUBJECTS[name]
    module = make()
    (spec,) = plait.from_torch(module, (x,)).inputs
    model = plait.from_torch(module, (x,), dynamic={spec.name: [0] if x.ndim > 2 else [0, 1]})
    model.save(tmp_path / "m.onnx")
    for other in (x[:1], torch.cat([x, x, x])[:, :5] if x.ndim == 2 else torch.cat([x, x])):
        assert_agree(model, module, other)
        assert_agree(plait.load(tmp_path / "m.onnx"), module, other)


def test_training_mode_follows_pytorch_and_the_weights_go_back(device):
    module, twin = seeded_cnn(), seeded_cnn()
    model = plait.from_torch(module, (IMAGES,))
    assert model.state_dict().keys() == module.state_dict().keys()

    assert_gradients_agree(model.train(), module.train(), IMAGES * 2 + 1)
    plait.optim.SGD(model.parameters(), lr=0.1).step()
    torch.optim.SGD(module.parameters(), lr=0.1).step()
    twin.load_state_dict(state_for_torch(model))
    assert_agree(model.eval(), module.eval(), IMAGES, tolerance=1e-4)
    assert_agree(model, twin, IMAGES)


@pytest.mark.parametrize("exported_in_training", [False, True])
def test_dropout_follows_the_models_mode(exported_in_training):
    ones = torch.ones(100, 100)
    model = plait.load(archive(nn.Dropout(0.25).train(exported_in_training), ones))
    assert_close(model(ones).numpy(), ones.numpy())
    dropped = model.train()(ones).numpy()
    assert np.unique(dropped) == pytest.approx([0, 4 / 3])
    assert (dropped == 0).mean() == pytest.approx(0.25, abs=0.02)


def efficientnet():
    models = torchvision.models.efficientnet
    blocks = [models.MBConvConfig(2, 3, 1, 8, 8, 2)]
    return zoo.seeded(lambda: models.EfficientNet(blocks, 0.2, 0.9, 5), {"x": IMAGES.numpy()})


@pytest.mark.parametrize(("make", "x"), [(efficientnet, IMAGES), (bert, IDS)])
def test_models_with_noise_train_and_save(make, x, tmp_path):
    module = make()
    model = plait.from_torch(module, (x,))
    first, second = (model.train()(x).numpy() for _ in range(2))
    assert not np.allclose(first, second)
    model(x).sum().backward()
    assert all(p.grad is not None for p in model.parameters())
    module.load_state_dict(state_for_torch(model))
    model.save(tmp_path / "m.onnx")
    assert_agree(plait.load(tmp_path / "m.onnx"), module.eval(), x, tolerance=1e-4)


def test_the_module_keeps_its_mode_and_its_weights():
    module = seeded_cnn().train()
    before = {name: x.clone() for name, x in module.state_dict().items()}
    model = plait.from_torch(module, IMAGES)
    model.train()(IMAGES)
    assert module.training
    assert all(torch.equal(x, before[name]) for name, x in module.state_dict().items())


def test_tied_and_frozen_weights_stay_so():
    module = gpt2()
    module.transformer.wpe.requires_grad_(False)
    model = plait.from_torch(module, (IDS,))
    assert model.state_dict().keys() == module.state_dict().keys()
    assert {name: p.requires_grad for name, p in model.named_parameters()} == {
        name: p.requires_grad for name, p in module.named_parameters()
    }


def test_keywords_and_open_sizes_take_any_padded_batch(device):
    module = bert()
    example = transformers.BatchEncoding({"input_ids": IDS, "attention_mask": torch.ones_like(IDS)})
    model = plait.from_torch(module, kwargs=example, dynamic=dict.fromkeys(example, (0, 1)))
    assert [spec.shape for spec in model.inputs] == [(None, None)] * 2
    for batch, length in [(1, 1), (1, 9), (5, 2), (4, 33)]:
        tokens = zoo.tokens(batch, length, vocabulary=50)
        tokens = transformers.BatchEncoding(
            {name: tokens[name] for name in example}, tensor_type="pt"
        )
        assert_close(model.run(tokens)["logits"].numpy(), module(**tokens).logits.detach().numpy())


def test_keywords_that_forward_does_not_name_have_open_sizes_too():
    class Loose(torch.nn.Module):
        def forward(self, x, scale=1, **others):
            return x * scale + others["shift"]

    module = Loose()
    example = {"unread": torch.ones(4), "shift": torch.ones(3), "x": torch.ones(3), "scale": 2}
    dynamic = {"unread": [0], "shift": [0], "x": [0]}
    model = plait.from_torch(module, kwargs=example, dynamic=dynamic)
    assert "forward" not in vars(module)
    inputs = {"x": torch.arange(5.0), "shift": torch.arange(5.0) ** 2, "unread": torch.ones(7)}
    (actual,) = model.run(inputs).values()
    assert_close(actual.numpy(), module(**inputs, scale=2).numpy())


def test_outputs_take_the_names_of_their_fields():
    pair = collections.namedtuple("Pair", "low high")
    module = Function(lambda _, x: {"ends": pair(x.min(), x.max()), "none": None, "twice": x * 2})
    model = plait.from_torch(module, (IMAGES,))
    assert [spec.name for spec in model.outputs] == ["ends_low", "ends_high", "twice"]
    assert_agree(model, module, IMAGES)


def test_strided_weights():
    turned = nn.Parameter(torch.arange(6.0).view(2, 3).t())
    part = nn.Parameter(torch.arange(20.0)[3::4])
    module = Function(lambda self, x: (self.turned + x, self.part + x), turned=turned, part=part)
    ours = plait.load(archive(module, torch.zeros(())))(torch.zeros(()))
    assert [y.numpy().tolist() for y in ours] == [[[0, 3], [1, 4], [2, 5]], [3, 7, 11, 15, 19]]

    module = seeded_cnn().to(memory_format=torch.channels_last)
    assert_agree(plait.load(archive(module, IMAGES)), module, IMAGES)


def test_a_buffer_that_is_written_keeps_its_value_between_calls():
    module = Function(lambda self, x: self.total.add_(x) * 1, total=nn.Buffer(torch.zeros(2)))
    model = plait.from_torch(module, (torch.ones(2),))
    assert [model(torch.ones(2)).numpy()[0] for _ in range(3)] == [1, 2, 3]


@pytest.mark.parametrize("dropout", [F.dropout, F.dropout2d, F.alpha_dropout])
def test_a_dropout_that_is_off_gives_its_very_input(dropout):
    module = Function(lambda _, x: dropout(y := 2 * x, 0.5, False).relu_() + y)
    assert_agree(plait.from_torch(module, (IMAGES,)), module, IMAGES)
    assert_agree(plait.load(archive(module, IMAGES)), module, IMAGES)


@pytest.mark.parametrize("written", [0, 1])
def test_dropout_shares_its_inputs_memory_only_in_evaluation(written):
    def forward(self, x):
        both = (y := 2 * x), self.dropout(y)
        both[written].add_(5)
        return both

    module = Function(forward, dropout=nn.Dropout(1.0))
    model = plait.from_torch(module, (IMAGES,))
    for training in (False, True):
        assert_agree(model.train(training), module.train(training), IMAGES)


def test_a_write_without_gradients_keeps_the_gradient():
    def forward(self, x):
        y = x * self.scale
        with torch.no_grad():
            y[0].round_()
        return y.sin()

    module = Function(forward, scale=nn.Parameter(randn(32)))
    with torch.no_grad():
        model = plait.from_torch(module, (IMAGES,))
    assert_gradients_agree(model, module, IMAGES)


@pytest.mark.parametrize(
    ("function", "decomposed", "message"),
    [
        (lambda _, x: x.add_(1) * 2, False, 'writes to its input "inputs_0"'),
        (lambda _, x: x[0].zero_() + 1, True, 'writes to its input "inputs_0"'),
        (lambda _, x: (y := x * 2) + torch.einsum("ij->ji", y).neg_(), False, "aten.einsum"),
        (lambda _, x: torch.broadcast_tensors(y := x * 2, x)[0] + y.neg_(), False, "broadcast"),
        (lambda self, x: self.all.add_(x) + self.row, False, '"all", which shares its memory'),
    ],
)
def test_a_write_that_would_be_lost_is_refused(function, decomposed, message):
    module = Function(function, all=nn.Buffer(whole := torch.ones(2, 2)), row=nn.Buffer(whole[1]))
    with pytest.raises(plait.Error, match=message):
        plait.load(archive(module, torch.ones(2, 2), decomposed=decomposed))


def test_branches_follow_the_data():
    module = Function(lambda _, x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)))
    model = plait.from_torch(module, (IMAGES,))
    for x in (IMAGES + 1, IMAGES - 1):
        assert_agree(model, module, x)


def test_a_size_beyond_the_exported_range_is_refused():
    sizes = (({0: torch.export.Dim("batch", min=3, max=8)},),)
    model = plait.load(archive(Function(lambda _, x: x * 2), torch.ones(4), dynamic_shapes=sizes))
    with pytest.raises(plait.Error, match="exported for sizes of 3 to 8 on axis 0, but has 9"):
        model(torch.ones(9))


def test_load_cuts_at_a_module():
    module = seeded_cnn()
    model = plait.load(archive(module, IMAGES), outputs=["3"])
    assert_agree(model, module[:4], IMAGES)
    assert [name for name, _ in model.named_parameters()] == [
        "0.weight",
        "0.bias",
        "1.weight",
        "1.bias",
    ]


def test_unsupported_ops_are_listed_at_once_and_a_rule_fills_the_gap():
    module = Function(lambda _, x: torch.special.i0(x) + torch.digamma(x) + torch.digamma(-x))
    file = archive(module, IMAGES)
    with pytest.raises(
        plait.Error, match=r"(?s)aten\.digamma.*aten\.special_i0.*register_torch_rule"
    ):
        plait.load(file)

    @torch.library.custom_op("plait_tests::shift", mutates_args=())
    def shift(x: torch.Tensor, by: float) -> torch.Tensor:
        return x + by

    shift.register_fake(lambda x, by: torch.empty_like(x))
    module = Function(lambda _, x: shift(x, 2.5).relu())
    plait.register_torch_rule("plait_tests.shift", lambda n: n.inputs[0] + n.attributes["by"])
    assert_agree(plait.from_torch(module, (IMAGES,), dynamic={"inputs_0": [0]}), module, IMAGES[:3])


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (
            lambda file: torch.save(cnn().state_dict(), file),
            "only weights|load_state_dict|torch.save",
        ),
        (lambda file: torch.jit.save(torch.jit.script(nn.ReLU()), file), "TorchScript"),
    ],
)
def test_pytorchs_other_files_are_explained(write, message):
    write(file := io.BytesIO())
    with pytest.raises(plait.Error, match=message):
        plait.load(file.getvalue())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"module": torch.relu}, "takes an nn.Module"),
        ({"dynamic": {"image": [0]}}, 'no input "image"; the inputs are "input"'),
        ({"dynamic": {"input": [4]}}, r"has no axes \[4\]"),
        ({"example_args": (IMAGES, IMAGES)}, "do not fit forward"),
        ({"module": Function(lambda _, x: x if x.sum() > 0 else -x)}, "torch.export failed"),
    ],
)
def test_from_torch_refuses(arguments, message):
    with pytest.raises(plait.Error, match=message):
        plait.from_torch(**{"module": nn.ReLU(), "example_args": (IMAGES,)} | arguments)


@pytest.fixture(scope="module")
def entries():
    file = zipfile.ZipFile(io.BytesIO(archive(seeded_cnn(), IMAGES)))
    return {name: file.read(name) for name in file.namelist() if "sample_inputs" not in name}


def test_a_damaged_archive_is_an_error_or_still_a_model(entries):
    assert survives(zipped(entries), IMAGES)
    rng = np.random.default_rng(0)
    outcomes = set()
    for name in rng.choice([name for name in entries if name.endswith(".json")], 300):
        document = with_one_value_changed(json.loads(entries[name]), rng)
        outcomes.add(survives(zipped(entries | {name: json.dumps(document)}), IMAGES))
    assert outcomes == {False, True}
    for name in filter(lambda name: "weights/weight" in name, entries):
        assert not survives(zipped(entries | {name: entries[name][:-1]}), IMAGES)
