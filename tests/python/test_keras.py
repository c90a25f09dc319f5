"""Whole Keras models: their structure, training, users' rules, and files that are not right."""

import json
import os
import shutil
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import onnxruntime
import pytest
from keras import layers

import keras_zoo
import plait
from damage import survives, with_one_value_changed, zipped
from keras_models import assert_agree, assert_gradients_agree, saved
from keras_rows import LAYERS, model_of, operands, randomize, rows_in
from onnx_graphs import assert_close, f32, floats

pytestmark = pytest.mark.filterwarnings("ignore")

X, Y = floats(5, 4), floats(5, 4, seed=1)
IMAGES = floats(6, 8, 8, 3)


@pytest.fixture(params=[".keras", ".h5"])
def load(request, tmp_path):
    return lambda model, **options: plait.load(
        saved(model, tmp_path / f"m{request.param}"), **options
    )


def sequential(shape, *chain, **settings):
    return randomize(keras.Sequential([keras.Input(shape, name="x"), *chain], **settings))


def tower(name):
    x = keras.Input((4,))
    y = layers.BatchNormalization(name="norm")(layers.Dense(4, "tanh", name="dense")(x))
    return keras.Model(x, layers.Dense(4, name="last")(y), name=name)


def cnn(*between):
    return sequential(
        (8, 8, 3),
        layers.Conv2D(4, 3, padding="same", name="conv"),
        layers.BatchNormalization(momentum=0.7, name="norm"),
        layers.ReLU(name="relu"),
        *between,
        layers.SeparableConv2D(4, 3),
        layers.MaxPooling2D(),
        layers.Flatten(),
        layers.Dense(3, name="head"),
    )


def test_a_model_of_two_nested_models(load):
    theirs = sequential((4,), tower("first"), keras.Sequential([tower("second")], name="outer"))
    ours = load(theirs)
    assert_agree(ours, theirs, X)
    assert {"first/dense/kernel", "outer/second/norm/moving_mean"} < ours.state_dict().keys()


def test_one_model_on_two_inputs_and_as_the_output(load):
    shared, a, b = tower("shared"), keras.Input((4,), name="a"), keras.Input((4,), name="b")
    theirs = randomize(keras.Model([a, b], [shared(a), shared(shared(b))]))
    ours = load(theirs)
    assert [spec.name for spec in ours.outputs] == ["shared", "shared_1"]
    assert_agree(ours, theirs, X, Y)
    assert_gradients_agree(ours, theirs, {"a": X, "b": Y})


def test_a_layer_that_two_models_share():
    dense, x = layers.Dense(4), keras.Input((4,), name="x")
    parts = [keras.Sequential([dense, layers.Dense(4)]) for _ in range(2)]
    theirs = randomize(keras.Model(x, dense(parts[0](x) + parts[1](x))))
    assert_gradients_agree(plait.from_keras(theirs), theirs, {"x": X})


def test_a_nested_model_of_several_inputs_and_outputs(load):
    a, b = keras.Input((4,)), keras.Input((4,))
    inner = keras.Model([a, b], [layers.Dense(4)(a), layers.Subtract()([a, b])])
    x, y = keras.Input((4,)), keras.Input((4,))
    theirs = randomize(keras.Model([x, y], layers.Concatenate()(inner(inner([y, x])[::-1]))))
    assert_agree(load(theirs), theirs, X, Y)


def test_dicts_name_the_inputs_and_the_outputs():
    inputs = {"right": keras.Input((4,), name="right"), "left": keras.Input((4,), name="left")}
    theirs = keras.Model(
        inputs, {"sum": sum(inputs.values()), "gap": inputs["left"] - inputs["right"]}
    )
    results = plait.from_keras(theirs).run({"left": X, "right": Y})
    assert_close(results["gap"].numpy(), X - Y)
    assert_close(results["sum"].numpy(), X + Y)


def test_global_pooling_with_the_channels_first(load):
    ours = load(sequential((2, 3), layers.GlobalAveragePooling1D("channels_first")))
    assert ours(f32([[[1, 2, 3], [4, 5, 6]]])).numpy().tolist() == [[2, 5]]


def test_a_sequential_that_was_built_by_a_call(load):
    theirs = keras.Sequential([layers.Dense(2)])
    theirs(X)
    assert_agree(load(theirs), theirs, X)


def test_inputs_are_adapted_as_keras_does():
    theirs = sequential((8, 8, 1), layers.Rescaling(0.5))
    pixels = np.arange(128, dtype=np.uint8).reshape(2, 8, 8)
    assert_close(plait.from_keras(theirs)(pixels).numpy(), f32(pixels[..., None] / 2))


def test_mixed_precision_is_computed_in_float32():
    theirs = sequential(
        (4,), layers.Dense(3, dtype="mixed_float16"), layers.Softmax(dtype="float32")
    )
    assert_agree(plait.from_keras(theirs), theirs, X, tolerance=5e-3)


def test_load_cuts_at_a_layer(load):
    theirs = cnn()
    ours = load(theirs, outputs=["relu"], shapes={"x": (6, 8, 8, 3)})
    assert_agree(ours, keras.Model(theirs.inputs, theirs.get_layer("relu").output), IMAGES)
    assert all(name.startswith(("conv/", "norm/")) for name in ours.state_dict())


def test_channels_last_costs_no_launch():
    """Batch norm, the sum and the activation all go into the convolutions."""
    x = keras.Input((8, 8, 16), name="x")
    y = first = layers.Conv2D(16, 1)(x)
    for _ in range(2):
        y = layers.BatchNormalization()(layers.Conv2D(16, 3)(layers.ZeroPadding2D()(y)))
        y = layers.ReLU()(layers.Add()([y, first]))
    launches = (
        plait.from_keras(keras.Model(x, y), device="cpu").explain(floats(2, 8, 8, 16)).launches
    )
    # The convolution on the CPU makes a padded copy of its own.
    names = [launch.name for launch in launches if launch.name != "pad"]
    assert names == ["convolution+add", *["convolution+add+add+relu"] * 2]


@pytest.mark.parametrize("name", ["transformer", "lstm", "nested"])
def test_small_models_of_the_zoo_and_their_export(name, device, tmp_path):
    entry = keras_zoo.MODELS[name]
    theirs, inputs = entry.model(), entry.inputs(batch=3)
    ours = plait.from_keras(theirs)
    assert_agree(ours, theirs, *inputs.values(), tolerance=1e-4)
    ours.save(tmp_path / "m.onnx")
    (exported,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, inputs)
    assert_close(exported, ours(**inputs).numpy(), 1e-4)


def test_the_gradients_of_a_transformer(device):
    inputs = keras_zoo.sentences(batch=3)
    theirs = keras_zoo.seeded(lambda: keras_zoo.transformer_encoder(16, 2, dropout=0), inputs)
    assert_gradients_agree(plait.from_keras(theirs), theirs, inputs, training=True)


@pytest.mark.parametrize("frozen", [False, True])
def test_a_cnn_in_training(frozen, load, device):
    theirs = cnn()
    theirs.get_layer("norm").trainable = not frozen
    ours = load(theirs)
    assert dict(ours.named_parameters())["norm/gamma"].requires_grad != frozen
    assert_gradients_agree(ours, theirs, {"x": IMAGES}, training=True)
    assert_agree(ours.eval(), theirs, IMAGES)


def test_masked_steps_stay_out_of_batch_norm():
    theirs = sequential((4, 3), layers.Masking(), layers.BatchNormalization(momentum=0.5))
    x = floats(5, 4, 3) * (X > 0)[..., None]
    ours = plait.from_keras(theirs)
    assert_gradients_agree(ours, theirs, {"x": x}, training=True)
    assert_agree(ours.eval(), theirs, x)


def test_a_base_that_is_called_in_inference_mode_stays_in_it():
    x = keras.Input((4,), name="x")
    theirs = randomize(keras.Model(x, tower("base")(x, training=False)))
    ours = plait.from_keras(theirs)
    assert_close(ours.train()(X).numpy(), ours.eval()(X).numpy())


def test_dropout_that_was_told_to_train_does_so_in_evaluation():
    x = keras.Input((1000,))
    ours = plait.from_keras(keras.Model(x, layers.Dropout(0.5)(x, training=True)))
    assert np.unique(ours(np.ones((1, 1000), "f")).numpy()).tolist() == [0, 2]


NOISY = [
    "Dropout(0.3)",
    "Dropout(0.3, noise_shape=(None, 1, None, 1))",
    "SpatialDropout2D(0.3)",
    "GaussianNoise(0.7)",
    "GaussianDropout(0.3)",
    "AlphaDropout(0.3)",
    "RandomFlip('horizontal')",
    "RandomFlip('vertical')",
    "RandomBrightness(0.2, value_range=(0, 9))",
    "RandomContrast(0.6)",
    "RandomRotation((0.05, 0.2))",
    "RandomRotation((0.1, 0.15), fill_mode='constant', fill_value=2)",
    "RandomZoom((0.1, 0.5), fill_mode='nearest')",
    "RandomTranslation((0.1, 0.3), (-0.4, 0), interpolation='nearest', fill_mode='wrap')",
]


@pytest.mark.parametrize("layer", NOISY)
def test_noise_has_the_moments_that_it_has_in_keras(layer):
    keras.utils.set_random_seed(0)
    plait.seed(0)
    theirs = sequential((6, 6, 2), eval(layer, vars(layers)))
    x = np.broadcast_to(np.arange(72, dtype="f").reshape(6, 6, 2) / 24 + 1, (4000, 6, 6, 2)).copy()
    ours = plait.from_keras(theirs)
    assert_close(ours(x).numpy(), x)
    actual, expected = ours.train()(x).numpy(), theirs(x, training=True).numpy()
    # Each pixel, and the sums that show which of them share their noise.
    for axes in [(), 1, 2, 3]:
        for moment in (np.mean, np.std):
            ours, theirs = (moment(y.mean(axes), 0) for y in (actual, expected))
            np.testing.assert_allclose(ours, theirs, atol=0.1 * expected.std(0).max())


def test_recurrent_dropout_acts_in_training_only():
    ours = plait.from_keras(sequential((8, 3), layers.LSTM(4, recurrent_dropout=0.5)))
    x = IMAGES[:, 0]
    assert np.array_equal(ours(x), ours(x))
    assert not np.array_equal(ours.train()(x), ours(x))


def test_a_stateful_layer_carries_on_from_call_to_call():
    x = keras.Input((8, 3), batch_size=6)
    theirs = randomize(keras.Model(x, layers.LSTM(4, stateful=True, name="memory")(x)))
    ours = plait.from_keras(theirs)
    for chunk in range(3):
        assert_agree(ours, theirs, IMAGES[:, chunk])
    theirs.get_layer("memory").reset_state()
    for _, state in ours.named_buffers():
        state.assign(plait.zeros_like(state))
    assert_agree(ours, theirs, IMAGES[:, 0])


class Shift(keras.Layer):
    def __init__(self, gain, **settings):
        super().__init__(**settings)
        self.gain = gain

    def build(self, shape):
        self.offset = self.add_weight(shape=shape[-1:], name="offset")

    def call(self, x):
        return x * self.gain + self.offset

    def get_config(self):
        return super().get_config() | {"gain": self.gain}


def cubed(x):
    return x**3


@pytest.fixture
def register():
    names = []
    yield lambda name, rule: names.append(name) or plait.register_keras_rule(name, rule)
    for name in names:
        plait.register_keras_rule(name, None)


def test_users_code_is_listed_at_once_and_rules_stand_for_it(load, register):
    twice = layers.Lambda(lambda x: x * 2, name="twice")
    theirs = sequential((4,), Shift(1.5, name="shift"), twice, layers.Dense(3, cubed, name="head"))
    with pytest.raises(plait.Error) as caught:
        load(theirs)
    for part in ("Shift", '"shift"', "Lambda", '"twice"', "cubed", '"head"', "register_keras_rule"):
        assert part in str(caught.value)

    register("Shift", lambda n: n.inputs[0] * n.attributes["gain"] + n.weights[0])
    register("twice", lambda n: n.inputs[0] * 2)
    register("cubed", lambda n: n.inputs[0] ** 3)
    assert_agree(load(theirs), theirs, X)
    assert_gradients_agree(load(theirs), theirs, {"x": X})


def test_a_layer_of_your_own_with_a_regularizer_refuses_to_train(load, register):
    register("head", lambda n: n.inputs[0] @ n.weights[0] + n.weights[1])
    ours = load(sequential((4,), layers.Dense(3, kernel_regularizer="l2", name="head")))
    with pytest.raises(plait.Error, match='kernel_regularizer, in layer "head"'):
        ours.train()


def test_a_setting_that_plait_lacks_is_named():
    theirs = sequential(
        (8, 8, 3), layers.Resizing(4, 4, "lanczos3"), layers.BatchNormalization(renorm=True)
    )
    with pytest.raises(plait.Error, match=r"(?s)renorm=True.*interpolation=lanczos3"):
        plait.from_keras(theirs)


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_weights_that_are_left_over_or_missing_are_an_error(suffix, tmp_path):
    def with_layers_of(source, target):
        if suffix == ".keras":
            file = zipfile.ZipFile(target)
            entries = {name: file.read(name) for name in file.namelist()}
            return zipped(entries | {"config.json": zipfile.ZipFile(source).read("config.json")})
        with (
            h5py.File(source) as given,
            h5py.File(shutil.copy(target, tmp_path / "m"), "a") as file,
        ):
            file.attrs["model_config"] = given.attrs["model_config"]
        return tmp_path / "m"

    chain = [layers.Dense(4), layers.Dense(4)]
    one, two = (saved(sequential((4,), *chain[:n]), tmp_path / f"{n}{suffix}") for n in (1, 2))
    with pytest.raises(plait.Error, match="but no such layer"):
        plait.load(with_layers_of(one, two))
    with pytest.raises(plait.Error, match="but the file has 0"):
        plait.load(with_layers_of(two, one))


def test_other_objects_and_files_are_explained(tmp_path):
    class Subclassed(keras.Model):
        def call(self, x):
            return x

    (subclassed := Subclassed())(X)
    with pytest.raises(plait.Error, match="subclassed"):
        plait.from_keras(subclassed)
    with pytest.raises(plait.Error, match=r"takes a keras\.Model"):
        plait.from_keras(layers.Dense(1))
    cnn().save_weights(tmp_path / "m.weights.h5")
    with pytest.raises(plait.Error, match="only the weights"):
        plait.load(tmp_path / "m.weights.h5")


def test_an_axis_that_is_moved_twice_is_named(tmp_path):
    x = keras.Input((2, 2))
    theirs = keras.Model(x, keras.ops.moveaxis(x, [1, 2], [2, 1]))
    file = zipfile.ZipFile(saved(theirs, tmp_path / "m.keras"))
    entries = {name: file.read(name) for name in file.namelist()}
    config = entries["config.json"].replace(b'"source": [1, 2]', b'"source": [1, 1]')
    with pytest.raises(plait.Error, match="an axis twice"):
        plait.load(zipped(entries | {"config.json": config}))


@pytest.mark.parametrize("row", rows_in(LAYERS)[::3])
def test_a_damaged_configuration_is_an_error_or_still_a_model(row, tmp_path):
    file = zipfile.ZipFile(saved(model_of(keras, row), tmp_path / "m.keras"))
    entries = {name: file.read(name) for name in file.namelist()}
    inputs = operands(row).values()
    assert survives(zipped(entries), *inputs)
    rng = np.random.default_rng(0)
    for _ in range(20):
        config = with_one_value_changed(json.loads(entries["config.json"]), rng)
        survives(zipped(entries | {"config.json": json.dumps(config)}), *inputs)


def test_a_damaged_hdf5_file_is_an_error_or_still_a_model(tmp_path):
    whole = saved(cnn(), tmp_path / "m.h5").read_bytes()
    assert not survives(whole[: len(whole) // 2], IMAGES)
    rng = np.random.default_rng(0)
    outcomes = set()
    for _ in range(60):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[rng.integers(8, len(whole), 8)] = rng.integers(0, 256, 8)
        outcomes.add(survives(damaged.tobytes(), IMAGES))
    assert outcomes == {False, True}


OTHERS = Path(os.environ.get("PLAIT_TEST_DATA", Path(__file__).parents[3] / "shared" / "data"))


@pytest.mark.skipif(not OTHERS.exists(), reason="PLAIT_TEST_DATA names no folder of others' files")
@pytest.mark.parametrize(
    "name",
    [
        "keras_mnist/mnist_model.keras",
        "keras_mnist/mnist_model.h5",
        "mini_xception/fer2013_mini_XCEPTION.102-0.66.hdf5",
    ],
)
def test_files_that_other_people_wrote(name, device):
    ours = plait.load(OTHERS / name)
    x = np.abs(floats(2, *ours.inputs[0].shape[1:])) / 4
    assert_agree(ours, keras.saving.load_model(OTHERS / name, compile=False), x, tolerance=1e-4)
