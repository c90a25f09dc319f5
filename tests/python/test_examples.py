"""The programs of examples/, run as their README says."""

import functools
import http.server
import json
import re
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import idx_files
import plait
import zoo
from onnx_graphs import assert_close, run, run_oracle
from processes import run_process

EXAMPLES = Path(__file__).parents[2] / "examples"
BIN = Path(plait.__file__).parent / "bin"
CAT = EXAMPLES / "cat.png"
in_both_languages = pytest.mark.parametrize("language", ["python", "c++"])


def output_of(example, language, device, *arguments):
    command = [BIN / example] if language == "c++" else [sys.executable, EXAMPLES / f"{example}.py"]
    return run_process(*command, *arguments, PLAIT_DEVICE=device).stdout


def assert_top_five(lines, logits, name_of):
    scores, classes = logits[0].softmax(0).topk(5)
    for line, score, index in zip(lines, scores.tolist(), classes.tolist(), strict=True):
        percent, label = line.split("%  ")
        assert (float(percent), label) == (pytest.approx(100 * score, abs=0.06), name_of(index))


def accuracy_in(output):
    return float(re.search(r"accuracy: (.*)%", output)[1])


@pytest.mark.zoo
@in_both_languages
def test_resnet_classifies_the_cat_as_timm_does(device, language, tmp_path):
    import timm
    from huggingface_hub import hf_hub_download

    model = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    files = [
        hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors"),
        hf_hub_download("microsoft/resnet-50", "config.json"),
        CAT,
    ]
    arguments = {"python": ["--save-to", tmp_path], "c++": files}
    output = output_of("classify", language, device, *arguments[language])
    *top, summary = output.splitlines()
    logits = model(transform(Image.open(CAT))[None])
    assert_top_five(top, logits, timm.data.ImageNetInfo().index_to_description)
    assert summary.startswith(f"ResNet-50 on {device} ")


@pytest.fixture
def cat_url():
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=EXAMPLES)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/cat.png"
        server.shutdown()


@in_both_languages
def test_efficientnet_classifies_the_cat_as_torchvision_does(device, language, cat_url, tmp_path):
    import torchvision

    model = zoo.seeded(torchvision.models.efficientnet_b0, zoo.images(2))
    weights, labels = tmp_path / "weights.pth", tmp_path / "labels.txt"
    torch.save(model.state_dict(), weights)
    labels.write_text("\n".join(f"class {index}" for index in range(1000)))
    arguments = {
        "python": [cat_url, "--weights", weights, "--labels", labels],
        "c++": [weights, labels, CAT],
    }
    output = output_of("efficientnet", language, device, *arguments[language])
    transform = torchvision.models.EfficientNet_B0_Weights.IMAGENET1K_V1.transforms()
    assert_top_five(output.splitlines(), model(transform(Image.open(CAT))[None]), "class {}".format)


@in_both_languages
def test_the_pipeline_makes_vectors_of_images(device, language):
    shapes = output_of("pipeline", language, device).splitlines()
    assert (shapes[0], shapes[-1]) == ("[2, 3, 32, 32]", "[2, 32]")


@in_both_languages
@pytest.mark.parametrize(
    ("kind", "goal"), [("mlp", 87), pytest.param("cnn", 90, marks=pytest.mark.zoo)]
)
def test_fashion_mnist_is_learnt(kind, goal, language, device):
    assert accuracy_in(output_of("fashion_mnist", language, device, kind)) >= goal


@in_both_languages
def test_the_cnn_learns_from_another_folder(language, device, tmp_path):
    images, labels = idx_files.fashion_test_set()
    for part, rows in (("train", slice(2000)), ("t10k", slice(2000, 2500))):
        (tmp_path / f"{part}-images-idx3-ubyte").write_bytes(idx_files.encode(images[rows]))
        (tmp_path / f"{part}-labels-idx1-ubyte").write_bytes(idx_files.encode(labels[rows]))
    assert accuracy_in(output_of("fashion_mnist", language, device, "cnn", tmp_path)) >= 75


CLASSES = {"bag": 8, "dress": 3, "sneaker": 7}


def write_images(root):
    images, labels = idx_files.fashion_test_set()
    for name, label in CLASSES.items():
        for number, image in enumerate(images[labels == label][:167]):
            folder = root / ("seen" if number < 67 else "unseen") / name
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(folder / f"{number}.png")


def test_a_keras_file_is_fine_tuned_in_cpp(device, tmp_path):
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    stem = [layers.Conv2D(8, 5, 4), layers.BatchNormalization(momentum=0.5), layers.ReLU()]
    body = [
        layers.Conv2D(8, 3, 2, activation="relu", name="conv"),
        layers.MaxPooling2D(name="pool"),
    ]
    source = keras.Sequential([keras.Input((96, 96, 3)), *stem, *body, layers.Dense(2)])
    source.save(tmp_path / "source.keras")
    write_images(tmp_path)
    arguments = tmp_path / "source.keras", "pool", tmp_path / "seen", tmp_path / "tuned.onnx"
    assert accuracy_in(output_of("finetune", "c++", device, *arguments)) >= 90

    tuned = plait.load(tmp_path / "tuned.onnx").state_dict()["0.conv/kernel"].numpy()
    assert 0 < np.abs(tuned - source.get_layer("conv").get_weights()[0]).max() < 0.01
    report = output_of("plait", "c++", device, "eval", arguments[-1], tmp_path / "unseen", "--json")
    assert json.loads(report)["top1"] >= 0.9


@pytest.mark.zoo
@pytest.mark.parametrize("folded", [True, False], ids=["as usual", "for training"])
def test_resnet_is_fine_tuned_and_saved_in_cpp(folded, device, tmp_path):
    import timm

    source, tuned = tmp_path / "resnet18.onnx", tmp_path / "tuned.onnx"
    torch.onnx.export(
        *(
            timm.create_model("resnet18.a1_in1k", pretrained=True),
            (torch.zeros(1, 3, 224, 224),),
            source,
        ),
        input_names=["input"],
        dynamic_axes={"input": [0, 2, 3]},
        dynamo=False,
        training=torch.onnx.TrainingMode.EVAL if folded else torch.onnx.TrainingMode.TRAINING,
        do_constant_folding=folded,
    )
    write_images(tmp_path)
    arguments = source, "/global_pool/flatten/Flatten", tmp_path / "seen", tuned
    assert accuracy_in(output_of("finetune", "c++", device, *arguments)) >= 90
    assert len((EXAMPLES / "finetune.cpp").read_text().splitlines()) < 50

    model = plait.load(tuned)
    assert model.labels == list(CLASSES)
    images = sorted((tmp_path / "unseen").glob("*/*0.png"))
    batch = [plait.preprocess(plait.load_image(path), **model.preprocessing) for path in images]
    inputs = {"input": np.concatenate(batch)}
    assert_close(*run(model, inputs), *run_oracle(tuned, inputs), 1e-4)
    report = output_of("plait", "c++", device, "eval", tuned, tmp_path / "unseen", "--json")
    assert json.loads(report)["top1"] >= 0.9


def numbers_in(output):
    return {name: float(value) for name, value in re.findall(r"^(.*): (\S+)$", output, re.M)}


@in_both_languages
def test_the_regression_finds_the_line_of_least_squares(language):
    xs = np.linspace(2, 10, 17)
    (slope, offset), (squares,), *_ = np.polyfit(
        xs, 0.25 * xs + 0.8 + 0.3 * np.sin(7 * xs), 1, full=True
    )
    found = numbers_in(output_of("linear_regression", language, "cpu"))
    assert found == pytest.approx(
        {"slope": slope, "offset": offset, "cost": squares / 34}, rel=0.02
    )


@in_both_languages
@pytest.mark.parametrize(
    ("example", "goal"),
    [("logistic_regression", 80), ("nearest_neighbour", 75), ("unrolled_rnn", 99)],
)
def test_graphs_learn_to_classify(example, goal, language, device):
    assert accuracy_in(output_of(example, language, device)) >= goal


@in_both_languages
def test_words_that_are_used_alike_lie_close(language, device):
    lines = output_of("word_embeddings", language, device).splitlines()
    assert lines[-3:] == ["cat: dog", "baker: grocer", "rain: hail"]


def test_a_graph_trains_partly_on_a_custom_device():
    found = numbers_in(output_of("custom_device", "c++", "cpu"))
    assert found["last loss"] < found["first loss"] / 20
    # Each step runs the first layer's matmul, and one more for its gradient.
    assert found["products on toy:0"] == 2 * 200 + 2


def snapshot_of(name):
    from huggingface_hub import snapshot_download

    return snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])


@pytest.mark.zoo
def test_the_chat_remembers_the_turn_before(device):
    import transformers

    folder = snapshot_of("HuggingFaceTB/SmolLM2-135M-Instruct")
    module = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    questions = ["What is the capital of France? Be brief.", "And of Spain?"]
    chat, expected = "", ""
    for question in questions:
        chat += f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
        ids = tokenizer(chat, return_tensors="pt").input_ids
        tokens = module.generate(ids, max_new_tokens=500, do_sample=False)[0, ids.shape[1] :]
        reply = tokenizer.decode(tokens, skip_special_tokens=True)
        chat, expected = f"{chat}{reply}<|im_end|>\n", f"{expected}> {reply}\n"
    asked = run_process(BIN / "chat", folder, input="\n".join(questions), PLAIT_DEVICE=device)
    assert asked.stdout == expected + "> "
    assert "Madrid" in expected


@pytest.mark.zoo
def test_sentences_are_scored_by_their_meaning(device):
    import transformers

    folder = snapshot_of("sentence-transformers/all-MiniLM-L6-v2")
    module = transformers.AutoModel.from_pretrained(folder).requires_grad_(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    texts = ["A cat sleeps.", "The kitten is having a nap.", "Interest rates rose."]
    vectors = torch.cat([module(**tokenizer(x, return_tensors="pt"))[0].mean(1) for x in texts])
    lines = output_of("embed", "c++", device, folder, *texts).splitlines()
    expected = torch.cosine_similarity(vectors[1:], vectors[:1]).tolist()
    assert [float(line.split()[0]) for line in lines] == pytest.approx(expected, abs=1e-4)
