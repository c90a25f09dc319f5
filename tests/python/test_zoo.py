"""Whole models against PyTorch and ONNX Runtime, and what their Plans launch."""

from collections import Counter

import pytest

import plait
import zoo
from onnx_graphs import assert_close, run, run_oracle

pytestmark = pytest.mark.zoo

TOLERANCE = 1e-4


def assert_matches(loaded, path, module, inputs):
    (actual,) = run(loaded, inputs)
    assert_close(actual, zoo.run_torch(module, inputs), TOLERANCE)
    assert_close(actual, *run_oracle(path, inputs), TOLERANCE)


def launches(path, inputs):
    """How often each op is launched on the CPU, and how many launches there are."""
    names = [launch.name for launch in plait.load(path, device="cpu").explain(**inputs).launches]
    return Counter(op for name in names for op in name.split("+")), names


def assert_is_fused_bert(path, layers):
    """A layer is six products, attention and two norms. Embeddings and the mask take five more."""
    ops, names = launches(path, zoo.tokens(2, 24))
    raised = {"attention": layers, "layer_norm": 2 * layers + 1, "gelu": layers}
    assert {op: ops[op] for op in raised} == raised
    assert len(names) <= 9 * layers + 5, names


def assert_is_fused_convnet(path, convolutions):
    """Norms are folded away, and no bias, residual or activation has a launch of its own."""
    ops, names = launches(path, zoo.images())
    assert ops["convolution"] == convolutions
    assert not ops["batch_norm"]
    assert not {name.split("+")[0] for name in names} & {"add", "relu", "hardswish", "maximum"}


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("resnet50", [(1, 224), (3, 224)]),
        ("mobilenet_v3_small", [(1, 224), (5, 224)]),
        ("bert_base", [(1, 128), (3, 37)]),
        ("minilm", [(1, 1), (1, 7), (2, 33), (8, 64), (1, 128), (3, 256), (1, 512)]),
    ],
)
def test_answers(name, shapes, device):
    entry = zoo.MODELS[name]
    path, module = entry.onnx(), entry.module()
    loaded = plait.load(path)
    for shape in shapes:
        assert_matches(loaded, path, module, entry.inputs(*shape))


@pytest.mark.parametrize(("name", "layers"), [("bert_base", 12), ("minilm", 6)])
def test_attention_and_norms_are_raised(name, layers):
    assert_is_fused_bert(zoo.MODELS[name].onnx(), layers)


@pytest.mark.parametrize(("name", "convolutions"), [("resnet50", 53), ("mobilenet_v3_small", 52)])
def test_convolutions_take_their_epilogues(name, convolutions):
    assert_is_fused_convnet(zoo.MODELS[name].onnx(), convolutions)


# Opset 17 brought an op for layer norm, 20 one for GELU, and 23 one for attention.
@pytest.mark.parametrize(("dynamo", "opset"), [(False, 14), (False, 20), (True, 18), (True, 23)])
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_every_spelling_of_bert(attention, dynamo, opset, tmp_path, device):
    module = zoo.bert(attention, **zoo.MINILM_CONFIG | {"num_hidden_layers": 3})
    path = zoo.export(module, zoo.tokens(2, 16), tmp_path / "m.onnx", dynamo=dynamo, opset=opset)
    assert_matches(plait.load(path), path, module, zoo.tokens(3, 21))
    assert_is_fused_bert(path, layers=3)


# Opset 14 brought an op for hardswish.
@pytest.mark.parametrize(("dynamo", "opset"), [(False, 11), (True, 18)])
def test_every_spelling_of_mobilenet(dynamo, opset, tmp_path, device):
    module = zoo.vision("mobilenet_v3_small")
    path = zoo.export(module, zoo.images(2), tmp_path / "m.onnx", dynamo=dynamo, opset=opset)
    assert_matches(plait.load(path), path, module, zoo.images(3))
    assert_is_fused_convnet(path, convolutions=52)


def vision(make, size):
    def inputs(batch):
        return zoo.images(batch, size)

    return lambda: zoo.seeded(make, inputs(4)), inputs


def from_timm(name, size):
    def make():
        import timm

        return timm.create_model(name)

    return vision(make, size)


def swin():
    from torchvision.models import SwinTransformer

    return SwinTransformer([4, 4], 32, depths=[2, 2], num_heads=[2, 4], window_size=[7, 7])


def generator():
    from torch import nn

    return nn.Sequential(
        *(nn.ReflectionPad2d(3), nn.Conv2d(3, 16, 7, 2), nn.InstanceNorm2d(16), nn.PReLU(16)),
        *(nn.ConvTranspose2d(16, 32, 3, 2, 1, 1), nn.GroupNorm(4, 32), nn.Mish()),
        *(nn.PixelShuffle(2), nn.Upsample(scale_factor=1.5, mode="bicubic"), nn.ELU()),
    )


def from_transformers(name, **config):
    def inputs(batch):
        tokens = zoo.tokens(batch, 4 + 5 * batch, vocabulary=500)
        return {name: tokens[name] for name in ("input_ids", "attention_mask")}

    def make():
        import transformers

        kind = getattr(transformers, name)
        sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
        sizes |= {"intermediate_size": 128, "vocab_size": 500, "initializer_range": 64**-0.5}
        return kind(kind.config_class(**sizes, pad_token_id=0, use_cache=False, **config))

    return lambda: zoo.by_position(zoo.seeded(make), tuple(inputs(1))), inputs


# Each brings something that the others lack.
ARCHITECTURES = {
    "convnext": from_timm("test_convnext", 96),
    "efficientnet": from_timm("tf_efficientnet_lite0", 97),
    "nfnet": from_timm("test_nfnet", 96),
    "mobilevit": from_timm("mobilevit_xxs", 128),
    "swin": vision(swin, 64),
    "generator": vision(generator, 32),
    "deberta": from_transformers("DebertaV2Model", relative_attention=True, pos_att_type=["c2p"]),
    "roberta": from_transformers("RobertaModel"),
    "gpt2": from_transformers("GPT2LMHeadModel"),
    "llama": from_transformers("LlamaForCausalLM", num_key_value_heads=2),
    "mpnet": from_transformers("MPNetModel"),
}


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_other_architectures(name, dynamo, tmp_path, device):
    make, inputs = ARCHITECTURES[name]
    module = make()
    path = zoo.export(module, inputs(2), tmp_path / "m.onnx", dynamo=dynamo, opset=18)
    assert_matches(plait.load(path), path, module, inputs(3))
