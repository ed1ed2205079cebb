"""What the importer makes of unusual files, and how it refuses those that it cannot serve."""

import numpy as np
import onnx
import onnx.parser
import pytest
from binding import Model, Unsupported, call
from onnx import helper, numpy_helper
from onnx_support import LIMIT, noise, runtime, worst_error


def parse(text, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> {text}')


def test_one_error_lists_all_that_is_unsupported():
    proto = parse("""main (float[1,3,4,4] x) => (float[] y) {
        [first] a = Det(x)
        [second] b = Det(a)
        [third] c = Pad <mode = "mirror"> (b, b)
        [fourth] d = Relu <leak = 0.5> (c)
        [fifth] y = com.example.Magic(d)
    }""")
    with pytest.raises(Unsupported) as refusal:
        Model.of_onnx(proto)
    assert str(refusal.value).endswith(
        "Det at 'first', 'second'; Pad with mode=mirror at 'third'; "
        "Relu with leak=0.5 at 'fourth'; com.example.Magic at 'fifth'"
    )


REFUSED = {
    "depends on the data": "s = ArgMax(x) y = Reshape(x, s)",
    "has a cycle": "a = Relu(y) y = Relu(a)",
    "nothing in the graph gives the value 'z'": "y = Relu(z)",
    "is defined twice": "y = Relu(x) y = Relu(x)",
    "over the limit": "s = Constant <value_ints = [99999, 99999]> () y = ConstantOfShape(s)",
    "divides an integer by zero": "s = Shape(x) z = Sub(s, s) y = Div(s, z)",
    "outside an axis of 2": "i = Constant <value_int = 2> () y = Gather(x, i)",
    "there is no axis 5": "y = Softmax <axis = 5> (x)",
    "does not support Loop": "y = Loop(x, x)",
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_graph_is_refused_with_its_cause(message):
    with pytest.raises(RuntimeError, match=message):
        Model.of_onnx(parse(f"main (float[2,3] x) => (float[] y) {{ {REFUSED[message]} }}"))


def test_a_future_opset_and_deep_nesting_are_refused():
    with pytest.raises(Unsupported, match="its opset is 99"):
        Model.of_onnx(parse("main (float[2] x) => (float[] y) { y = Relu(x) }", 99))
    body = "y0 = Relu(x)"
    for depth in range(10):
        branch = f"g () => (float[] y{depth}) {{ {body} }}"
        body = f"y{depth + 1} = If <then_branch = {branch}> (x)"
    with pytest.raises(Unsupported, match="nested over the limit"):
        Model.of_onnx(parse(f"main (float[2] x) => (float[] y10) {{ {body} }}"))


def test_branches_follow_shapes_and_survive_export(tmp_path):
    proto = parse("""main (float[n,3] x, float[n,3] z) => (float[n,3] y) {
        three = Constant <value_int = 3> ()
        size = Size(x)
        single = Equal(size, three)
        y = If (single) <
            then_branch = a () => (float[] t) { k = Constant <value_float = 2.0> () t = Mul(x, k) },
            else_branch = b () => (float[] t) { k = Constant <value_float = 5.0> () t = Add(z, k) }
        >
    }""")
    run = runtime(proto)
    nodes = list(proto.graph.node)[::-1]
    proto.graph.ClearField("node")
    proto.graph.node.extend(nodes)
    model = Model.of_onnx(proto)
    call("model_export", model.handle, tmp_path / "model.onnx")
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    for count in 1, 2:
        inputs = noise(count, 3), noise(count, 3, seed=1)
        assert worst_error(model.outputs(*inputs), run(*inputs)) < LIMIT
        assert worst_error(runtime(tmp_path / "model.onnx")(*inputs), run(*inputs)) < LIMIT


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("dtype", ["f4", "f2", "f8", "i1", "i4", "i8", "u8"])
def test_large_tensors_open_from_a_file_wherever_they_are(tmp_path, dtype, raw):
    """A file is first judged without these, by their sizes. Negative varints are the longest."""
    proto = parse("""main (float[9000] x) => (float[9000] y) {
        k = Constant <value = float {0}> ()
        a = Cast <to = 1> (w)
        b = Cast <to = 1> (k)
        yes = Constant <value = bool {1}> ()
        c = If (yes) <
            then_branch = p () => (float[9000] t) { t = Cast <to = 1> (inner) },
            else_branch = q () => (float[9000] t) { t = Neg(x) }
        >
        y = Sum(x, a, b, c)
    }""")

    def tensor(name, values):
        values = (abs(values) if dtype == "u8" else values).astype(dtype)
        kind = helper.np_dtype_to_tensor_dtype(values.dtype)
        return helper.make_tensor(name, kind, [9000], values.tobytes() if raw else values, raw)

    counting = np.arange(9000) % 100
    proto.graph.initializer.append(tensor("w", counting))
    proto.graph.node[0].attribute[0].t.CopyFrom(tensor("k", -1 - counting // 2))
    proto.graph.node[4].attribute[0].g.initializer.append(tensor("inner", counting - 50))
    onnx.save(proto, tmp_path / "model.onnx")
    found = Model.open(tmp_path / "model.onnx").outputs(noise(9000))
    assert worst_error(found, runtime(proto)(noise(9000))) < LIMIT


def with_external_weight(directory, location, **entries):
    proto = parse("main (float[1,4] x) => (float[1,4] y) { y = Mul(x, w) }")
    weight = onnx.TensorProto(name="w", dims=[4], data_type=1, data_location=1)
    for key, value in {"location": location, **entries}.items():
        weight.external_data.add(key=key, value=str(value))
    proto.graph.initializer.append(weight)
    (directory / "model.onnx").write_bytes(proto.SerializeToString())
    return directory / "model.onnx"


def test_external_data_must_lie_inside_the_directory(tmp_path):
    inside = tmp_path / "model"
    (inside / "data").mkdir(parents=True)
    for file in inside / "data/w.bin", tmp_path / "w.bin":
        np.arange(6, dtype="f").tofile(file)
    (inside / "link.bin").symlink_to(tmp_path / "w.bin")
    model = Model.open(with_external_weight(inside, "data/w.bin", offset=8, length=16))
    assert model.outputs(np.ones((1, 4), "f"))[0].tolist() == [[2, 3, 4, 5]]
    for location in "../w.bin", "data/../../w.bin", tmp_path / "w.bin", "link.bin":
        with pytest.raises(RuntimeError, match="outside the model's directory"):
            Model.open(with_external_weight(inside, location))
    for message, location, entries in (
        ("cannot open its external data", "missing.bin", {}),
        ("not a regular file", "data", {}),
        ("has only 24", "data/w.bin", {"offset": 12}),
        ("needs 16", "data/w.bin", {"length": 24}),
        ("not a number of bytes", "data/w.bin", {"offset": -4}),
    ):
        with pytest.raises(RuntimeError, match=message):
            Model.open(with_external_weight(inside, location, **entries))


def test_external_data_may_be_a_link_in_the_hubs_cache(tmp_path):
    snapshot = tmp_path / "repository/snapshots/commit"
    snapshot.mkdir(parents=True)
    for blobs in tmp_path / "repository/blobs", tmp_path / "other/blobs":
        blobs.mkdir(parents=True)
        np.arange(4, dtype="f").tofile(blobs / "hash")
    (snapshot / "model.onnx.data").symlink_to("../../blobs/hash")
    (snapshot / "other.data").symlink_to("../../../other/blobs/hash")
    model = Model.open(with_external_weight(snapshot, "model.onnx.data"))
    assert model.outputs(np.ones((1, 4), "f"))[0].tolist() == [[0, 1, 2, 3]]
    for location in "../../blobs/hash", "other.data":
        with pytest.raises(RuntimeError, match="outside the model's directory"):
            Model.open(with_external_weight(snapshot, location))


def test_a_uint8_image_with_its_channels_last():
    proto = parse("""main (uint8[n,h,w,3] x) => (float[n,2] y) {
        a = Cast <to = 1> (x)
        b = Transpose <perm = [0, 3, 1, 2]> (a)
        c = Conv(b, w)
        d = GlobalAveragePool(c)
        y = Flatten(d)
    }""")
    proto.graph.initializer.append(numpy_helper.from_array(noise(2, 3, 3, 3), "w"))
    proto.graph.input.append(helper.make_tensor_value_info("w", 1, [2, 3, 3, 3]))
    image = np.full((224, 224, 3), (10, 200, 90), np.uint8)
    expected = runtime(proto)(image[None])
    assert worst_error([Model.of_onnx(proto).run(image)], expected) < LIMIT
