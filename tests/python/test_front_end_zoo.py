"""Big models from PyTorch and Keras against their frameworks, and their TOSA in IREE."""

import pytest
import torch
import transformers

import front_ends
import plait
import torch_zoo
import with_iree
from onnx_graphs import assert_close

pytestmark = [pytest.mark.zoo, pytest.mark.filterwarnings("ignore")]

SUBJECTS = {name: each for table in front_ends.TABLES.values() for name, each in table.items()}


@pytest.mark.parametrize("name", SUBJECTS)
def test_both_files_give_the_frameworks_answers(name, device):
    subject = SUBJECTS[name]
    for file in subject.files:
        answers = front_ends.run(plait.load(file()), subject.inputs())
        assert front_ends.difference(answers, subject.expected()) <= 1e-4


@pytest.mark.parametrize("name", SUBJECTS)
def test_iree_gives_the_same_answers(name, tmp_path):
    model, inputs = plait.load(SUBJECTS[name].files[0]()), SUBJECTS[name].inputs()
    model.save(tmp_path / "m.mlir")
    compiled = with_iree.build(tmp_path / "m.mlir")
    answers = with_iree.runner(compiled)(inputs[spec.name] for spec in model.inputs)
    for file in tmp_path.iterdir():
        file.unlink()
    assert front_ends.difference(answers, front_ends.run(model, inputs)) <= 1e-3


def test_one_distilbert_takes_any_padded_batch():
    module = torch_zoo.distilbert()
    tokenizer = transformers.AutoTokenizer.from_pretrained(torch_zoo.DISTILBERT)
    example = tokenizer("An example.", return_tensors="pt")
    model = plait.from_torch(module, kwargs=example, dynamic=dict.fromkeys(example, (0, 1)))
    sentences = ["Fine.", "A dull film, and far too long.", "", "I loved it! " * 100]
    for count in (1, 2, 3, 4):
        for kind in ("np", "pt"):
            tokens = tokenizer(sentences[:count], padding=True, return_tensors=kind)
            with torch.no_grad():
                expected = module(**{name: torch.as_tensor(x) for name, x in tokens.items()})
            assert_close(model.run(tokens)["logits"].numpy(), expected.logits.numpy(), 1e-4)
