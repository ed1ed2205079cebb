"""ONNX's own node tests. A case passes or is refused, and a refusal needs a documented reason."""

import collections
import os
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from binding import Model, Unsupported
from onnx import numpy_helper
from onnx_support import runtime

ROOT = Path(os.environ.get("WHET_ONNX_TESTS", "/usr/share/libonnx-testdata/data"))
MANUAL = (Path(__file__).parents[2] / "docs/onnx.md").read_text()
SECTION = MANUAL.split("## Operators")[1].split("\n#")[0]
OPERATORS = set(re.findall(r"\b[A-Z]\w+", " ".join(re.findall(r"\| [^|]+ \| (.+) \|", SECTION))))

# Cases of a supported operator that ask for what the manual rules out.
EXCEPTIONS = {
    "integer arithmetic": r"(add|sub|mul|div|mod).*_(uint|int8|int16)|pow_types_(float$|int\d+_)",
    "bfloat16 and strings": r".*(BFLOAT16|STRING)",
    "training mode": r"training_dropout(_default)?(_mask)?$",
    "empty tensors": r"constantofshape_int_shape_zero|slice_start_out_of_bounds|"
    r"reshape_allowzero_reordered|split_zero_size_splits",
    "MaxPool's indices": r"maxpool_with_argmax",
    "broadcasting before opset 7": r"Softsign|operator_add(constant|_\w*broadcast)",
}

# ONNX's cases align corners with the length before rounding. whet follows ONNX Runtime.
DISPUTED = r"test_resize_downsample_scales_\w+_align_corners"


def arrays(case, kind):
    files = sorted(case.glob(f"test_data_set_0/{kind}_*.pb"), key=lambda f: (len(f.name), f.name))
    return [numpy_helper.to_array(onnx.load_tensor(f)) for f in files]


def reason_to_refuse(name, proto):
    graphs, operators = [proto.graph], set()
    for graph in graphs:
        operators |= {node.op_type for node in graph.node}
        graphs += [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
    if not operators <= OPERATORS:
        return "another operator"
    if not all(value.type.HasField("tensor_type") for value in proto.graph.input):
        return "sequences and optionals"
    return next((why for why, rule in EXCEPTIONS.items() if re.match(rule, name[5:])), None)


def run(proto, case):
    """The cases pass sizes and axes as inputs, where a real model has constants. Those that whet
    asks to be constant become so."""
    constants = {tensor.name for tensor in proto.graph.initializer}
    names = [value.name for value in proto.graph.input if value.name not in constants]
    for frozen in range(len(names) + 1):
        try:
            model = Model.of_onnx(proto)
        except Unsupported as refusal:
            asked = re.search(r"input '(.*?)' must be a constant", str(refusal))
            if not asked or reason_to_refuse(case.name, proto):
                raise
            given = dict(zip(names, arrays(case, "input"), strict=True))
            # What is asked for may be worked out from an input of integers.
            suspects = [asked[1], *(n for n in names if given[n].dtype.kind == "i")]
            name = next((n for n in suspects if n in names and n not in constants), None)
            if not name:
                raise
            proto.graph.initializer.append(numpy_helper.from_array(given[name], name))
            constants.add(name)
        else:
            given = dict(zip(names, arrays(case, "input"), strict=True))
            return model.outputs(*(a for n, a in given.items() if n not in constants)), frozen
    raise AssertionError(case)


@pytest.mark.parametrize("suite", ["node", "pytorch-converted", "pytorch-operator"])
def test_every_case_passes_or_is_refused_for_a_documented_reason(suite):
    cases = sorted((ROOT / suite).glob("test_*"))
    if not cases:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("install libonnx-testdata")
    counts: collections.Counter[str] = collections.Counter()
    for case in cases:
        proto = onnx.load(case / "model.onnx")
        try:
            got, frozen = run(proto, case)
        except RuntimeError as refusal:
            reason = reason_to_refuse(case.name, proto)
            assert reason, f"{case.name}: {refusal}"
            assert isinstance(refusal, Unsupported) or reason == "empty tensors", case.name
            counts["refused: " + reason] += 1
            continue
        expected = arrays(case, "output")
        if re.match(DISPUTED, case.name):
            expected = runtime(proto)(arrays(case, "input")[0])
        # A suppression's count follows the file's own outputs.
        got = got[:-1] if "nonmaxsuppression" in case.name else got
        for ours, theirs in zip(got, expected, strict=True):
            assert ours.shape == theirs.shape, case.name
            # ONNX's own limits.
            np.testing.assert_allclose(ours, theirs.astype("d"), 1e-3, 1e-7, err_msg=case.name)
        counts["passed with constant settings" if frozen else "passed as they are"] += 1
    print(dict(counts))
    passed = sum(count for kind, count in counts.items() if kind.startswith("passed"))
    assert f"| `{suite}` | {len(cases)} | {passed} |" in MANUAL
