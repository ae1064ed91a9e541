"""Making ONNX's protobuf messages without importing the onnx package, which is slow to import."""

import runpy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from rltrain.specs import Array

Message: TypeAlias = Any  # the classes exist only at run time
Signature = tuple[Sequence[int | str], DTypeLike]  # a shape, with open axes by name, and a type


def _message_classes() -> Mapping[str, Any]:
    """Run only the package's file of messages. If a release has moved it, import the package."""
    with suppress(Exception):
        package: Any = find_spec("onnx")
        found = runpy.run_path(str(Path(package.origin).with_name("onnx_ml_pb2.py")))
        return {name: found[name] for name in _CLASS_NAMES}
    import onnx

    return {name: getattr(onnx, name) for name in _CLASS_NAMES}


_CLASS_NAMES = "ModelProto", "NodeProto", "TensorProto", "ValueInfoProto"
_CLASSES = _message_classes()
_TYPE_NAMES = {"float32": "float", "float64": "double"}  # where ONNX's differ from numpy's
_IR_VERSIONS = {9: 4, 17: 8}  # the oldest that has each opset


def element_type(dtype: DTypeLike) -> int:
    name = np.dtype(dtype).name
    return int(_CLASSES["TensorProto"].DataType.Value(_TYPE_NAMES.get(name, name).upper()))


def make_tensor(name: str, array: Array) -> Message:
    return _CLASSES["TensorProto"](
        name=name, dims=array.shape, data_type=element_type(array.dtype), raw_data=array.tobytes()
    )


def make_port(name: str, signature: Signature | None = None) -> Message:
    """Describe a graph's input or output. An output's shape and type may be left out."""
    if signature is None:
        return _CLASSES["ValueInfoProto"](name=name)
    shape, dtype = signature
    axes = [{"dim_param" if isinstance(axis, str) else "dim_value": axis} for axis in shape]
    tensor = {"elem_type": element_type(dtype), "shape": {"dim": axes}}
    return _CLASSES["ValueInfoProto"](name=name, type={"tensor_type": tensor})


def make_node(
    operator: str,
    inputs: Sequence[str],
    outputs: Sequence[str],
    name: str | None = None,
    **attributes: Any,
) -> Message:
    listed = [_attribute(*each) for each in sorted(attributes.items())]
    return _CLASSES["NodeProto"](
        op_type=operator, input=inputs, output=outputs, name=name, attribute=listed
    )


def make_model(graph: Mapping[str, Sequence[Message]], opset: int) -> Message:
    return _CLASSES["ModelProto"](
        graph={"name": "rltrain", **graph},
        opset_import=[{"domain": "", "version": opset}],
        ir_version=_IR_VERSIONS[opset],
        producer_name="rltrain",
    )


def parse_model(model: bytes) -> Message:
    return _CLASSES["ModelProto"].FromString(model)


def _attribute(name: str, value: float | str | Sequence[int]) -> dict[str, Any]:
    if isinstance(value, str):
        return {"name": name, "type": "STRING", "s": value.encode()}
    if isinstance(value, Sequence):
        return {"name": name, "type": "INTS", "ints": value}
    kind, field = ("FLOAT", "f") if isinstance(value, float) else ("INT", "i")
    return {"name": name, "type": kind, field: value}
