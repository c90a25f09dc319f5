"""Loading ONNX files: how tensors are stored, what becomes state, options, and every refusal."""

import io
import os
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import plait
from onnx_graphs import (
    DTYPES,
    assert_close,
    f32,
    floats,
    graph,
    i64,
    load,
    model,
    node,
    run,
    run_oracle,
)

X = {"x": floats(2, 3)}
WEIGHTS = {"w": floats(3, 4), "b": floats(4)}
HIDDEN = X["x"] @ WEIGHTS["w"] + WEIGHTS["b"]


def dense(**options):
    nodes = [node("Gemm", "x,w,b", "hidden", name="fc"), node("Relu", "hidden")]
    return model(nodes, X, WEIGHTS, **options)


def assert_is_dense(loaded):
    assert_close(*run(loaded, X), np.maximum(HIDDEN, 0))


def refusal(action, *arguments, **options):
    with pytest.raises(plait.Error) as error:
        action(*arguments, **options)
    return str(error.value)


def names(pairs):
    return [name for name, _ in pairs]


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("dtype", [name for name in DTYPES if name != "bfloat16"])
def test_tensors_keep_their_elements(dtype, raw, tmp_path):
    if dtype == "bool":
        values = np.array([True, False])
    else:
        limits = (np.finfo if dtype.startswith("float") else np.iinfo)(dtype)
        values = np.array([limits.min, limits.max, 1], dtype)
    code = helper.np_dtype_to_tensor_dtype(values.dtype)
    tensor = helper.make_tensor("", code, values.shape, values.tobytes() if raw else values, raw)
    (actual,) = run(load(model([node("Constant", "", value=tensor)], {}), tmp_path), {})
    np.testing.assert_array_equal(actual, values, strict=True)


@pytest.mark.parametrize("elements", [{"raw_data": b"\0\1\2\xff"}, {"int32_data": [0, 1, 2, 255]}])
def test_any_byte_but_zero_is_true(elements, tmp_path):
    tensor = onnx.TensorProto(data_type=onnx.TensorProto.BOOL, dims=[4], **elements)
    (actual,) = run(load(model([node("Constant", "", value=tensor)], {}), tmp_path), {})
    assert actual.view(np.uint8).tolist() == [0, 1, 1, 1]


def test_any_file_name_will_do(tmp_path):
    for name in ("MODEL.ONNX", "0a1b2c", "modèle final.onnx.bak"):
        (tmp_path / name).write_bytes(dense().SerializeToString())
        assert_is_dense(plait.load(str(tmp_path / name)))


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_a_model_loads_from_its_bytes(kind):
    whole = dense().SerializeToString()
    assert_is_dense(plait.load(kind(whole)))
    assert "truncated" in refusal(plait.load, kind(whole[:-9]))


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("dtype", [each for each in plait.DType if each not in DTYPES])
def test_narrow_tensors_keep_their_elements_and_their_packing(dtype, raw, tmp_path):
    values = f32(np.arange(2**7 + 3) % 2 if "int" in dtype else 2.0 ** (np.arange(2**7 + 3) % 3))
    stored = values.astype(str(dtype))
    code = helper.np_dtype_to_tensor_dtype(stored.dtype)
    proto = model([node("Cast", "w", to=TensorProto.FLOAT)], {}, {"w": stored}, opset=28)
    packed = proto.graph.initializer[0].raw_data
    if not raw:
        proto.graph.initializer[0].CopyFrom(helper.make_tensor("w", code, stored.shape, stored))
    loaded = load(proto, tmp_path)
    assert_close(*run(loaded, {}), values)
    loaded.save(tmp_path / "saved.onnx")
    assert onnx.load(tmp_path / "saved.onnx").graph.node[0].attribute[0].t.raw_data == packed


@pytest.mark.parametrize("indices", [[1, 11], [[0, 1], [2, 3]]])
def test_sparse_tensors_become_dense(indices, tmp_path):
    parts = numpy_helper.from_array(f32([5, 7]), "w"), numpy_helper.from_array(i64(indices))
    proto = model([node("MatMul", "x,w")], X)
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [3, 4]))
    assert_close(*run(load(proto, tmp_path), X), *run_oracle(proto, X))
    proto.graph.sparse_initializer[0].dims[0] = 2
    assert 'sparse tensor "w"' in refusal(load, proto, tmp_path)


def test_nodes_may_come_in_any_order(tmp_path):
    proto = dense()
    proto.graph.node.reverse()
    assert_is_dense(load(proto, tmp_path))


def test_a_long_graph_does_not_overflow_the_stack(tmp_path):
    count = 50_000
    nodes = [node("Neg", f"v{i}", f"v{i + 1}") for i in reversed(range(count))]
    inputs = {"v0": X["x"]}
    assert_close(*run(load(model(nodes, inputs, outputs=f"v{count}"), tmp_path), inputs), X["x"])


def test_outputs_may_be_inputs_and_weights(tmp_path):
    actual = run(load(dense(outputs="x,w,hidden"), tmp_path), X)
    for pair in zip(actual, [X["x"], WEIGHTS["w"], HIDDEN], strict=True):
        assert_close(*pair)


class TestInterface:
    def test_open_sizes_are_none(self, tmp_path):
        proto = dense()
        proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
        loaded = load(proto, tmp_path)
        specs = [(spec.name, spec.shape) for spec in loaded.inputs + loaded.outputs]
        assert specs == [("x", (None, 3)), ("y", (None, 4))]
        assert loaded(floats(5, 3)).shape == (5, 4)

    def test_an_input_may_have_no_rank(self, tmp_path):
        proto = dense()
        proto.graph.input[0].type.tensor_type.ClearField("shape")
        loaded = load(proto, tmp_path)
        assert loaded.inputs[0].shape is None
        assert_is_dense(loaded)

    def test_a_stale_output_shape_is_overruled(self, tmp_path):
        proto = dense()
        proto.graph.output[0].CopyFrom(
            helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 9])
        )
        assert load(proto, tmp_path).outputs[0].shape == (2, 4)

    def test_weights_that_are_listed_as_inputs_stay_weights(self, tmp_path):
        proto = model(dense().graph.node, WEIGHTS | X, WEIGHTS)
        assert [spec.name for spec in load(proto, tmp_path).inputs] == ["x"]

    def test_shapes_pins_open_sizes(self, tmp_path):
        loaded = load(dense(open_sizes=True), tmp_path, shapes={"x": (2, 3)})
        assert loaded.outputs[0].shape == (2, 4)
        assert "[2, 3]" in refusal(loaded, floats(5, 3))

    def test_outputs_cuts_off_what_is_unsupported(self, tmp_path):
        proto = dense()
        proto.graph.node[1].op_type = "Imagined"
        assert_close(*run(load(proto, tmp_path, outputs=["hidden"]), X), HIDDEN)

    def test_inputs_makes_parameters_of_the_others(self, tmp_path):
        loaded = load(model(dense().graph.node, X | WEIGHTS), tmp_path, inputs=["x"])
        loaded.load_state_dict({name: plait.tensor(value) for name, value in WEIGHTS.items()})
        assert_is_dense(loaded)

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"outputs": ["logits"]}, 'no tensor "logits"'),
            ({"inputs": ["image"]}, 'inputs names "image", but the inputs are "x"'),
            ({"shapes": {"image": (1, 3)}}, 'shapes names "image", but the inputs are "x"'),
            ({"shapes": {"x": (2, 5)}}, "[2, 3] cannot be pinned to [2, 5]"),
            ({"device": "cuda:99"}, "cuda"),
        ],
    )
    def test_wrong_options(self, options, message, tmp_path):
        assert message in refusal(load, dense(), tmp_path, **options)

    @pytest.mark.parametrize(
        ("inputs", "words"),
        [
            ({"image": X["x"]}, ['"image"', "x"]),
            ({}, ['"x"']),
            ({"x": floats(2, 5)}, ['"x"', "[2, 5]", "[2, 3]"]),
            ({"x": floats(3)}, ['"x"', "[3]", "[2, 3]"]),
            ({"x": np.zeros((2, 3), np.int64)}, ['"x"', "int64", "float32"]),
        ],
    )
    def test_wrong_inputs(self, inputs, words, tmp_path):
        message = refusal(load(dense(), tmp_path).run, inputs)
        assert all(word in message for word in words), message


class TestState:
    def test_weights_are_parameters_and_settings_are_not(self, tmp_path):
        nodes = [
            node("Conv", "x,kernel", "c"),
            node("BatchNormalization", "c,gain,shift,mean,variance", "n"),
            node("Concat", "kept,doubled", "scales", axis=0),
            node("Resize", "n,,scales", "r"),
            node("Mul", "r,half", "h"),
            node("Reshape", "h,shape"),
        ]
        stored = {name: floats(2, seed=i) for i, name in enumerate(["gain", "shift", "mean"])}
        stored |= {"kernel": floats(2, 1, 1, 1), "variance": f32([1, 2]), "half": f32([0.5])}
        stored |= {"kept": f32([1, 1]), "doubled": f32([2, 2]), "shape": i64([-1])}
        inputs = {"x": floats(1, 1, 3, 3)}
        proto = model(nodes, inputs, stored)
        loaded = load(proto, tmp_path)
        assert names(loaded.named_parameters()) == ["kernel", "gain", "shift"]
        assert names(loaded.named_buffers()) == ["mean", "variance"]
        assert_close(*run(loaded, inputs), *run_oracle(proto, inputs))

    def test_weights_in_constant_nodes_are_parameters(self, tmp_path):
        nodes = [
            node("Constant", "", k, value=numpy_helper.from_array(v)) for k, v in WEIGHTS.items()
        ]
        loaded = load(model([*nodes, *dense().graph.node], X), tmp_path)
        assert names(loaded.named_parameters()) == ["w", "b"]
        assert_is_dense(loaded)

    def test_a_weight_under_two_names_is_one_parameter(self, tmp_path):
        nodes = [node("Identity", "v", "u"), node("Mul", "x,v", "h"), node("Add", "h,u")]
        loaded = load(model(nodes, X, {"v": floats(3)}), tmp_path)
        assert names(loaded.named_parameters()) == ["v"]

    def test_gradients_reach_the_weights(self, tmp_path, device):
        loaded = load(dense(open_sizes=True), tmp_path)
        loaded(X["x"]).sum().backward()
        active = (HIDDEN > 0).astype(np.float32)
        weight, bias = loaded.parameters()
        assert_close(weight.grad.numpy(), X["x"].T @ active)
        assert_close(bias.grad.numpy(), active.sum(0))

    def test_batch_norm_follows_the_mode(self, tmp_path, device):
        stored = {"one": np.ones(3, np.float32), "zero": np.zeros(3, np.float32)}
        stored |= {"mean": stored["zero"], "variance": stored["one"]}
        norm = node("BatchNormalization", "x,one,zero,mean,variance", momentum=0.75, epsilon=0.0)
        loaded = load(model([norm], X, stored), tmp_path)
        x = X["x"]
        assert_close(*run(loaded, X), x)
        loaded.train()
        assert_close(*run(loaded, X), (x - x.mean(0)) / x.std(0))
        assert_close(loaded.state_dict()["mean"].numpy(), x.mean(0) / 4)


class TestBranches:
    @staticmethod
    def squeezing():
        """`h.squeeze(0) * v if len(x) == 1 else h + w`, whose branches reuse a name."""
        single = graph([node("Squeeze", "h,zero", "t"), node("Mul", "t,v", "r")], {}, outputs="r")
        several = graph([node("Add", "h,w", "r")], {}, {"w": floats(3, seed=1)}, outputs="r")
        nodes = [
            node("Mul", "x,gain", "h"),
            node("Shape", "x", "batch", end=1),
            node("Equal", "batch,one", "is_single"),
            node("If", "is_single", then_branch=single, else_branch=several),
        ]
        stored = {"zero": i64([0]), "one": i64([1]), "v": floats(3), "gain": floats(3, seed=2)}
        return model(nodes, X, stored, open_sizes=True)

    @pytest.mark.parametrize("pinned", [False, True])
    @pytest.mark.parametrize("batch", [1, 2])
    def test_a_size_picks_the_branch(self, batch, pinned, tmp_path, device):
        inputs = {"x": floats(batch, 3)}
        loaded = load(self.squeezing(), tmp_path, shapes={"x": (batch, 3)} if pinned else None)
        assert_close(*run(loaded, inputs), *run_oracle(self.squeezing(), inputs))

    def test_gradients_pass_through_a_branch(self, tmp_path, device):
        loaded = load(self.squeezing(), tmp_path)
        x = floats(1, 3)
        loaded(x).sum().backward()
        state = dict(loaded.named_parameters())
        assert_close(state["v"].grad.numpy(), x[0] * state["gain"].numpy())
        assert_close(state["gain"].grad.numpy(), x[0] * state["v"].numpy())


class TestExternalData:
    @staticmethod
    def save(folder, **entries):
        """Puts "w" at an odd offset of a second file. `entries` overrule what is said of it."""
        folder.mkdir()
        proto = dense()
        weight = proto.graph.initializer[0]
        (folder / "weights.bin").write_bytes(b"\xff" * 13 + weight.raw_data)
        weight.ClearField("raw_data")
        weight.data_location = TensorProto.EXTERNAL
        for key, value in ({"location": "weights.bin", "offset": "13"} | entries).items():
            weight.external_data.add(key=key, value=value)
        (folder / "model.onnx").write_bytes(proto.SerializeToString())
        return folder / "model.onnx"

    def test_it_is_found_from_any_working_folder(self, tmp_path, monkeypatch):
        self.save(tmp_path / "a")
        for folder, path in [(tmp_path, "a/model.onnx"), (tmp_path / "a", "model.onnx")]:
            monkeypatch.chdir(folder)
            assert_is_dense(plait.load(path))

    @pytest.mark.parametrize("one_file", [False, True])
    def test_what_the_onnx_package_writes(self, one_file, tmp_path):
        options = {"all_tensors_to_one_file": one_file, "size_threshold": 0}
        onnx.save(dense(), tmp_path / "model.onnx", save_as_external_data=True, **options)
        assert_is_dense(plait.load(tmp_path / "model.onnx"))

    def test_links_into_a_cache(self, tmp_path):
        blobs = self.save(tmp_path / "blobs").parent
        snapshot = tmp_path / "snapshot"
        snapshot.mkdir()
        for name, blob in [("model.onnx", "1a"), ("weights.bin", "2b")]:
            (snapshot / name).symlink_to((blobs / name).rename(blobs / blob))
        assert_is_dense(plait.load(snapshot / "model.onnx"))

    def test_a_link_to_the_model_alone(self, tmp_path):
        (tmp_path / "latest.onnx").symlink_to(self.save(tmp_path / "a"))
        assert_is_dense(plait.load(tmp_path / "latest.onnx"))

    @staticmethod
    def aligned(folder):
        options = {"location": "weights.bin", "size_threshold": 0}
        onnx.save(dense(), folder / "model.onnx", save_as_external_data=True, **options)
        return folder / "model.onnx"

    def test_the_model_owns_its_weights(self, tmp_path):
        loaded = plait.load(self.aligned(tmp_path), device="cpu")
        assert str(tmp_path) not in Path("/proc/self/maps").read_text()
        data = tmp_path / "weights.bin"
        for contents in bytes(data.stat().st_size), b"":
            data.write_bytes(contents)
            assert_is_dense(loaded)

    @pytest.mark.parametrize("name", ["weights.bin", "model.onnx"])
    def test_a_file_that_changes_during_the_load_is_an_error(self, name, tmp_path):
        def rewrite(source):
            with (tmp_path / name).open("r+b") as file:
                file.write(bytes(8))
            return source.inputs[0]

        nodes = [node("MatMul", "x,w", "h"), node("Rewrite", "h", "g"), node("Add", "g,b")]
        options = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
        onnx.save(model(nodes, X, WEIGHTS), tmp_path / "model.onnx", **options)
        os.utime(tmp_path / name, (0, 0))  # The clock of a file system may be coarse.
        plait.register_onnx_rule("Rewrite", rewrite)
        try:
            message = refusal(plait.load, tmp_path / "model.onnx")
        finally:
            plait.register_onnx_rule("Rewrite", None)
        assert f"{name}: it changed while it was being read" in message

    @pytest.mark.parametrize("wrap", [lambda step: step, plait.compile], ids=["eager", "compiled"])
    def test_training_leaves_the_file_alone(self, wrap, tmp_path, device):
        loaded = plait.load(self.aligned(tmp_path))
        optimizer = plait.optim.SGD(loaded.parameters(), lr=1)

        def step(x):
            loaded(x).sum().backward()
            optimizer.step()

        wrap(step)(plait.tensor(X["x"]))
        assert_close(loaded.parameters()[1].numpy(), WEIGHTS["b"] - f32((HIDDEN > 0).sum(0)))
        assert_is_dense(plait.load(tmp_path / "model.onnx"))

    def test_bytes_have_no_folder(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        assert "loaded by its path" in refusal(plait.load, self.aligned(tmp_path).read_bytes())

    def test_a_link_or_an_absolute_path_cannot_leave_the_folder(self, tmp_path):
        outside = self.save(tmp_path / "b").with_name("weights.bin")
        path = self.save(tmp_path / "a", location="link.bin")
        path.with_name("link.bin").symlink_to(outside)
        for each in path, self.save(tmp_path / "c", location=str(outside)):
            assert "outside the model's folder" in refusal(plait.load, each)

    @pytest.mark.parametrize(
        ("entries", "message"),
        [
            ({"offset": "14"}, "48 bytes from offset 14"),
            ({"offset": str(2**64 - 1)}, "has only 61"),
            ({"offset": "-1"}, "not a byte count"),
            ({"length": "44"}, "holds 44 bytes"),
            ({"location": "gone.bin"}, "gone.bin: No such file"),
            ({"location": ""}, "which file"),
            ({"location": "../b/weights.bin"}, "outside the model's folder"),
        ],
    )
    def test_errors_name_the_tensor(self, entries, message, tmp_path):
        self.save(tmp_path / "b")
        error = refusal(plait.load, self.save(tmp_path / "a", **entries))
        assert 'tensor "w"' in error
        assert message in error


def zipped():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("notes.txt", "")
    return archive.getvalue()


class TestBadFiles:
    def test_a_missing_file_and_a_folder(self, tmp_path):
        assert "gone.onnx: No such file" in refusal(plait.load, tmp_path / "gone.onnx")
        assert "a folder" in refusal(plait.load, tmp_path)

    @pytest.mark.parametrize(
        ("contents", "message"),
        [
            (b"", "empty"),
            (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
            (b"<!DOCTYPE html><html>", "web page"),
            (zipped(), "zip archive"),
            (b'{"architectures": ["BertModel"]}', "not a whole ONNX model"),
            (numpy_helper.from_array(X["x"]).SerializeToString(), "not a whole ONNX model"),
        ],
        ids=["empty", "pointer", "page", "zip", "json", "tensor"],
    )
    def test_another_kind_of_file(self, contents, message, tmp_path):
        (tmp_path / "model.onnx").write_bytes(contents)
        error = refusal(plait.load, tmp_path / "model.onnx")
        assert "model.onnx" in error
        assert message in error

    def test_a_file_cut_at_any_length(self, tmp_path):
        whole = dense().SerializeToString()
        for length in range(1, len(whole)):
            (tmp_path / "model.onnx").write_bytes(whole[:length])
            assert "truncated" in refusal(plait.load, tmp_path / "model.onnx")

    def test_a_damaged_file_runs_or_is_refused(self, tmp_path):
        whole = np.frombuffer(dense().SerializeToString(), np.uint8)
        refused = 0
        for place in range(whole.size):
            for bit in (1, 8, 128):
                damaged = whole.copy()
                damaged[place] ^= bit
                damaged.tofile(tmp_path / "model.onnx")
                try:
                    plait.load(tmp_path / "model.onnx")(X["x"])
                except plait.Error:
                    refused += 1
        assert 0 < refused < 3 * whole.size

    @pytest.mark.parametrize(
        ("nodes", "message"),
        [
            ([node("Relu", "z", name="a")], 'node "a" reads "z", which nothing defines'),
            ([node("Relu", "x"), node("Abs", "x")], 'defines "y" a second time'),
            ([node("Add", "x,z"), node("Relu", "y", "z")], "cycle"),
            ([node("Add", "x")], "input 1 is missing"),
            ([node("Cast", "x")], "the attribute to is missing"),
            ([node("Softmax", "x", axis=0.5)], "axis must be an integer"),
            ([node("Softmax", "x", axis=2)], "axis 2"),
            ([node("Cast", "x", to=TensorProto.STRING)], "string is not supported"),
        ],
    )
    def test_a_malformed_graph(self, nodes, message, tmp_path):
        assert message in refusal(load, model(nodes, X), tmp_path)

    @pytest.mark.parametrize("dims", [[3, 5], [-3, -4], [2**62, 2**62], [2**61 + 12]])
    def test_a_tensor_whose_shape_belies_its_bytes(self, dims, tmp_path):
        proto = dense()
        proto.graph.initializer[0].dims[:] = dims
        assert 'tensor "w"' in refusal(load, proto, tmp_path)


class TestErrorsNameTheirNode:
    def test_all_that_is_unsupported_is_listed_at_once(self, tmp_path):
        body = graph([node("Hidden", "d", "e", name="inner")], {}, outputs="e")
        nodes = [
            node("Imagined", "x", "a", name="first"),
            node("Imagined", "a", "b", name="second"),
            node("Fused", "b", "c", name="third", domain="com.example"),
            node("Pad", "c", "d", mode="mirror"),
            node("Repeated", "", "f", name="outer", body=body),
            node("Relu", "f", "g,h", name="last"),
            node("Unused", "x", "z"),
        ]
        lines = refusal(load, model(nodes, X, outputs="h"), tmp_path).splitlines()
        assert "model.onnx" in lines[0]
        assert [line.strip() for line in lines[1:-1]] == [
            'Hidden, in node "inner"',
            'Imagined, in node "first" and 1 more',
            'Pad with mode=mirror, in node "d"',
            'Repeated, in node "outer"',
            'com.example.Fused, in node "third"',
            'output 1 of Relu, in node "last"',
        ]

    def test_a_mismatch_at_the_call(self, tmp_path):
        error = refusal(load(dense(open_sizes=True), tmp_path), floats(2, 5))
        assert "cannot multiply [2, 5] by [3, 4]" in error
        assert error.endswith('in node "fc" (Gemm) of model.onnx')

    def test_an_index_out_of_range(self, tmp_path):
        inputs = {"ids": i64([0, 3])}
        proto = model([node("Gather", "w,ids", name="embed")], inputs, WEIGHTS)
        error = refusal(load(proto, tmp_path, device="cpu").run, inputs)
        assert "index 3 is out of range" in error
        assert '"embed"' in error
