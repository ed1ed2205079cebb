"""As much of libwhet's public API as the parity tests need, through ctypes."""

import ctypes as c
import functools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

BUILD = Path(os.environ.get("WHET_BUILD_DIR", Path(__file__).parents[2]))
DEVICE = os.environ.get("WHET_TEST_DEVICE", "cpu")
library = c.CDLL(str(BUILD / ".libs/libwhet.so"))
library.whet_last_error.restype = c.c_char_p
library.whet_result_name.restype = c.c_char_p

NONE, CLASSIFY, MULTI_LABEL, SEGMENT, DETECT, REGRESS, ANOMALY = range(7)
DTYPES = {np.dtype("float32"): 0, np.dtype("int32"): 3, np.dtype("int64"): 4, np.dtype("uint8"): 5}
SAMPLES = {np.dtype("float32"): 0, np.dtype("uint8"): 5, np.dtype("uint16"): 6}
TYPES = {
    "size": c.c_size_t,
    "int": c.c_int,
    "i64": c.c_int64,
    "bool": c.c_bool,
    "float": c.c_float,
    "double": c.c_double,
    "pointer": c.c_void_p,
    "text": c.c_char_p,
    "pair": c.c_int * 2,
    "doubles": c.c_double * 2,
    "triple": c.c_double * 3,
    "shape": c.c_int64 * 8,
}


def struct(fields):
    pairs = [field.split(":") for field in fields.split()]
    return type("Struct", (c.Structure,), {"_fields_": [(n, TYPES[t]) for n, t in pairs]})


Tensor = struct("data:pointer dtype:int memory:int layout:int rank:int shape:shape")
Image = struct(
    "data:pointer width:int height:int row_stride:size format:int dtype:int memory:int"
    " black:float white:float"
)
SIZED = {
    "device_options": "precision:int layout:int threads:int deterministic:bool memory_limit:size"
    " cache_directory:text module_directory:text log:pointer",
    "preprocessing": "width:int height:int fit:int filter:int crop_fraction:double channels:int"
    " mean:triple std:triple padding:double levels:doubles",
    "window": "size:pair stride:pair dilation:pair pad_before:pair pad_after:pair groups:int"
    " ceil_mode:bool count_padding:bool",
    "trainer_options": "optimizer:int rate:double head_rate_factor:double weight_decay:double"
    " decay_vectors:bool momentum:double beta2:double epsilon:double loss_scale:double freeze:text"
    " stream:pointer nesterov:bool clip_norm:double label_smoothing:double class_weights:pointer"
    " class_weight_count:size aux_weight:double ema_decay:double seed:i64 sync_batch_norm:bool"
    " dice_weight:double focal_gamma:double",
    "batch": "images:pointer image_count:size inputs:pointer input_count:size targets:pointer"
    " ignore_label:i64",
    "resizing": "mode:int align_corners:bool like:pointer size:pair scale:doubles",
    "model_options": "architecture:text graph:pointer seed:i64 head:text prefix:text",
    "step": "loss:double gradient_norm:double",
}


def sized(name, *arguments, **fields):
    """A struct with whet's defaults, then these fields."""
    value = struct("struct_size:size " + SIZED[name])()
    getattr(library, f"whet_{name}_init")(c.byref(value), c.c_size_t(c.sizeof(value)), *arguments)
    for field, setting in fields.items():
        assert hasattr(value, field), field
        setattr(value, field, setting)
    return value


def to_c(value):
    if isinstance(value, (str, Path)):
        return os.fsencode(value)
    if isinstance(value, c.Structure):
        return c.byref(value)
    if isinstance(value, np.ndarray):
        return c.c_void_p(value.ctypes.data)
    if isinstance(value, int):
        return c.c_int64(value)
    return c.c_float(value) if isinstance(value, float) else value


class Unsupported(RuntimeError):
    """A valid request that whet declines."""


def call(name, *arguments):
    status = getattr(library, "whet_" + name)(*map(to_c, arguments))
    if status != 0:
        message = library.whet_last_error().decode(errors="replace")
        raise (Unsupported if status == 2 else RuntimeError)(message)


def create(name, *arguments):
    handle = c.c_void_p()
    call(name, c.byref(handle), *arguments)
    return handle


def tensor_of(array):
    assert array.flags.c_contiguous
    return Tensor(array.ctypes.data, DTYPES[array.dtype], 0, 0, array.ndim, array.shape)


def array_of(tensor):
    dtype = next(dtype for dtype, code in DTYPES.items() if code == tensor.dtype)
    shape = tuple(tensor.shape[: tensor.rank])
    data = c.string_at(tensor.data, int(np.prod(shape)) * dtype.itemsize)
    return np.frombuffer(data, dtype).reshape(shape)


FALLBACK = "the next algorithm is used"
fallbacks = []


@c.CFUNCTYPE(None, c.c_void_p, c.c_int, c.c_char_p)
def watch_log(user, level, message):
    if FALLBACK in message.decode():
        fallbacks.append(message)


def open_device(name):
    log = c.cast(watch_log, c.c_void_p)
    return create("device_open", name, sized("device_options", precision=1, log=log))


shared_device = functools.cache(open_device)


def load_image(path):
    handle = create("image_load", path)
    image = c.cast(handle, c.POINTER(Image)).contents
    rows = np.frombuffer(c.string_at(image.data, image.height * image.row_stride), np.uint8)
    pixels = rows.reshape(image.height, -1)[:, : 3 * image.width].reshape(image.height, -1, 3)
    library.whet_image_free(handle)
    return pixels


def load_unchanged(path):
    """The samples as [H, W, C], and their black and white."""
    handle = create("image_load_unchanged", path)
    image = c.cast(handle, c.POINTER(Image)).contents
    dtype = next(dtype for dtype, code in SAMPLES.items() if code == image.dtype)
    samples = np.frombuffer(c.string_at(image.data, image.height * image.row_stride), dtype)
    result = samples.reshape(image.height, image.width, -1), (image.black, image.white)
    library.whet_image_free(handle)
    return result


def command(*arguments):
    """Runs `whet ... --json`, and returns its lines."""
    line = [BUILD / "cli/whet", *map(str, arguments), "--json", "--device", DEVICE]
    done = subprocess.run(line, check=False, capture_output=True, text=True)
    print(done.stderr, end="", file=sys.stderr)
    done.check_returncode()
    assert FALLBACK not in done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def architectures():
    """The built-in ones, as the refusal of an unknown name lists them."""
    library.whet_model_open(c.byref(c.c_void_p()), b"no such architecture", None)
    listed = library.whet_last_error().decode().split(";")[1]
    return re.findall(r"(\w+), ", listed.split("other sizes")[0])


class Graph:
    """`graph.relu(x)` is whet_op_relu. Weights get their values when the model is made."""

    def __init__(self):
        self.handle = create("graph_create")
        self.values = {}

    def add_value(self, name, *arguments):
        function = getattr(library, "whet_" + name)
        function.restype = c.c_void_p
        return c.c_void_p(function(self.handle, *map(to_c, arguments)))

    def __getattr__(self, name):
        return lambda *arguments: self.add_value("op_" + name, *arguments)

    def input(self, shape, name="x"):
        return self.add_value("graph_input", name, 0, len(shape), np.array(shape, np.int64))

    def weight(self, name, tensor, kind="parameter"):
        self.values[name] = tensor.detach().float().numpy().copy()
        shape = np.array(tensor.shape, np.int64)
        return self.add_value("graph_" + kind, name, 0, len(shape), shape)

    def model(self, output, task=NONE):
        library.whet_graph_output(self.handle, b"logits", output)
        model = Model(create("model_create", self.handle, task, 0))
        library.whet_graph_free(self.handle)
        for name, values in self.values.items():
            call("model_write", model.handle, name, values, values.size)
        return model


class Model:
    def __init__(self, handle):
        self.handle = handle

    def __del__(self):
        library.whet_model_free(self.handle)

    @staticmethod
    def open(source, **options):
        return Model(create("model_open", source, sized("model_options", **options)))

    @staticmethod
    def of_onnx(proto):
        data = proto.SerializeToString()
        return Model(create("model_open_memory", data, len(data), None, None))

    def describe(self):
        text = create("model_describe", self.handle)
        description = json.loads(c.string_at(text))
        library.whet_text_free(text)
        return description

    def save(self, directory):
        call("model_save", self.handle, directory)

    def adapt(self, classes, task=CLASSIFY, head=1):
        retasked = Model(create("model_retask", self.handle, task, 0))
        names = (c.c_char_p * len(classes))(*(name.encode() for name in classes))
        return Model(create("model_adapt", retasked.handle, names, len(classes), head, 0))

    def outputs(self, *arrays, device=DEVICE):
        """The graph's own outputs, in order, for one array per input."""
        arrays = tuple(
            np.array(a, a.dtype if a.dtype in DTYPES else "f", order="C") for a in arrays
        )
        inputs = (Tensor * len(arrays))(*map(tensor_of, arrays))
        predictor = create("predictor_create", self.handle, shared_device(device), None)
        result, tensor, values = c.c_void_p(), Tensor(), []
        try:
            call("predictor_run", predictor, inputs, len(arrays), c.byref(result))
            for index in range(len(self.describe()["outputs"])):
                call("result_get", result, library.whet_result_name(result, to_c(index)), tensor)
                values.append(array_of(tensor))
        finally:
            library.whet_predictor_free(predictor)
        return values

    def run(self, array, device=DEVICE, output="logits", pixel_format=None):
        """Takes a tensor, or one image (u8, or with a format), whose rows may lie apart."""
        opened = open_device(device)
        predictor = create("predictor_create", self.handle, opened, None)
        result, tensor = c.c_void_p(), Tensor()
        if array.dtype == np.uint8 or pixel_format is not None:
            height, width = array.shape[:2]
            image = Image(array.ctypes.data, width, height, array.strides[0], pixel_format or 0)
            image.dtype = SAMPLES[array.dtype]
            call("predictor_run_images", predictor, image, 1, c.byref(result))
        else:
            call("predictor_run", predictor, tensor_of(array), 1, c.byref(result))
        call("result_get", result, output, tensor)
        values = array_of(tensor)
        library.whet_predictor_free(predictor)
        library.whet_device_free(opened)
        return values


class Trainer:
    def __init__(self, model, device=DEVICE, **options):
        opened = open_device(device)
        settings = sized("trainer_options", **options)
        self.handle = create("trainer_create", model.handle, opened, settings)
        library.whet_device_free(opened)

    def __del__(self):
        library.whet_trainer_free(self.handle)

    def accumulate(self, inputs, targets, ignore_label=-1):
        tensors = tensor_of(inputs.numpy()), tensor_of(targets.numpy())
        batch = sized("batch", input_count=1, ignore_label=ignore_label)
        batch.inputs, batch.targets = map(c.addressof, tensors)
        step = sized("step")
        call("trainer_accumulate", self.handle, batch, step)
        return step.loss

    def logits(self):
        tensor = Tensor()
        call("trainer_logits", self.handle, tensor)
        return array_of(tensor)

    def update(self):
        step = sized("step")
        call("trainer_update", self.handle, step)
        return step

    def read(self, name, like, gradient=False):
        values = np.empty(tuple(like.shape), np.float32)
        function = "trainer_read_gradient" if gradient else "trainer_read"
        call(function, self.handle, name, values, values.size)
        return values


def relative_error(got, expected):
    got, expected = (
        np.asarray(x.detach() if hasattr(x, "detach") else x, np.float64) for x in (got, expected)
    )
    assert got.shape == expected.shape
    return float(np.linalg.norm(got - expected) / np.linalg.norm(expected))
