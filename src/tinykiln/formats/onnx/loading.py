"""From an ONNX file to a ModelProto that holds all its weights and no local functions."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from tinykiln.base.errors import InputError
from tinykiln.formats.limits import MAX_NODES, check_model_bytes
from tinykiln.ir import Array

STANDARD_DOMAINS = ("", "ai.onnx")
OLDEST_OPSET = 7


def malformed(reason: str) -> InputError:
    return InputError(f"The ONNX model is malformed: {reason}. Copy or export it again.")


def parse_model(path: Path) -> onnx.ModelProto:
    """The file as it is, with external weights left where they are."""
    content = path.read_bytes()
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        model = onnx.ModelProto()
    if not (model.graph.output and model.opset_import):
        raise InputError(
            f"The model {path.name} ({len(content):,} bytes) is truncated or is not an ONNX file. "
            "Copy or export it again."
        )
    return model


def load_model(path: Path) -> onnx.ModelProto:
    model = parse_model(path)
    weight_files(model, path)
    total = path.stat().st_size
    for tensor in _external_tensors(model):
        file = _weight_file(tensor, path)
        offset, length = _extent(tensor, file)
        total += length  # Tensors may share bytes, so the files' sizes are no bound.
        check_model_bytes(path.name, total)
        with file.open("rb") as stream:
            stream.seek(offset)
            tensor.raw_data = stream.read(length)
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]
    _check_node_count(model)
    _check_names(model)
    if model.functions:
        try:
            model = onnx.inliner.inline_local_functions(model)
        except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
            raise malformed(f"its functions cannot be inlined ({error})") from error
    return model


def standard_opset(model: onnx.ModelProto) -> int:
    versions = [entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS]
    newest = onnx.defs.onnx_opset_version()
    if not versions:
        return newest
    if not OLDEST_OPSET <= versions[0] <= newest:
        raise InputError(
            f"The model uses ONNX opset {versions[0]}; opsets {OLDEST_OPSET} to {newest} are "
            "supported. Export it with one of those, or use onnx.version_converter."
        )
    return int(versions[0])


def weight_files(model: onnx.ModelProto, path: Path) -> list[Path]:
    files = sorted({_weight_file(tensor, path) for tensor in _external_tensors(model)})
    check_model_bytes(path.name, sum(file.stat().st_size for file in [path, *files]))
    return files


def weight_locations(model: onnx.ModelProto) -> set[str]:
    entries = (entry for tensor in _external_tensors(model) for entry in tensor.external_data)
    return {str(entry.value) for entry in entries if entry.key == "location"}


def to_array(tensor: onnx.TensorProto) -> Array:
    if any(size < 0 for size in tensor.dims):
        raise malformed(f'tensor "{tensor.name}" has shape {list(tensor.dims)}')
    try:
        return np.asarray(onnx.numpy_helper.to_array(tensor))
    except (ValueError, TypeError, KeyError) as error:
        raise malformed(
            f'the data of tensor "{tensor.name}" is not the {math.prod(tensor.dims):,} values '
            f"that its shape {list(tensor.dims)} needs"
        ) from error


def _nested(nodes: list[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _nested(list(attribute.g.node))


def _external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    tensors = list(model.graph.initializer)
    for body in (model.graph, *model.functions):
        for node in _nested(list(body.node)):
            for attribute in node.attribute:
                tensors += [attribute.t, *attribute.tensors, *attribute.g.initializer]
    return [tensor for tensor in tensors if tensor.data_location == onnx.TensorProto.EXTERNAL]


def _weight_file(tensor: onnx.TensorProto, model: Path) -> Path:
    location = {entry.key: entry.value for entry in tensor.external_data}.get("location", "")
    if not isinstance(location, str) or not location or "\0" in location:
        raise malformed(f'tensor "{tensor.name}" is external but names no file')
    file = model.parent / location
    try:
        inside = file.resolve().is_relative_to(model.parent.resolve())
        found = file.is_file()
    except (OSError, RuntimeError):  # A loop of links, or a name too long to exist.
        inside, found = True, False
    if not inside or Path(location).is_absolute() or ".." in Path(location).parts:
        raise InputError(
            f'The weights of "{tensor.name}" are in "{location}", which leads outside the '
            "model's folder. Put the file itself, not a link, beside the model, or save the "
            "model as one file."
        )
    if not found:
        raise InputError(
            f'The weights of "{tensor.name}" are in "{location}", which is missing from the '
            f"model's folder. Copy it beside {model.name}."
        )
    return file


def _extent(tensor: onnx.TensorProto, file: Path) -> tuple[int, int]:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    size = file.stat().st_size
    try:
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
    except ValueError as error:
        raise malformed(f'tensor "{tensor.name}" has no valid offset or length') from error
    if offset < 0 or length < 0 or offset + length > size:
        raise InputError(
            f'The weight file {file.name} has {size:,} bytes, but "{tensor.name}" lies at bytes '
            f"{offset:,} to {offset + length:,}. Copy or export the model again."
        )
    return offset, length


def _check_node_count(model: onnx.ModelProto) -> None:
    """Count nodes as they will be once functions are inlined, which can multiply them."""
    functions = {(entry.domain, entry.name, entry.overload): entry for entry in model.functions}
    pending = list(_nested(list(model.graph.node)))
    count = len(pending)
    while pending and count <= MAX_NODES:
        node = pending.pop()
        if function := functions.get((node.domain, node.op_type, node.overload)):
            body = list(_nested(list(function.node)))
            pending += body
            count += len(body)
    if count > MAX_NODES:
        raise InputError(
            f"The model has at least {count:,} nodes and the limit is {MAX_NODES:,}. "
            "Use a smaller model."
        )


def _check_names(model: onnx.ModelProto) -> None:
    """protobuf gives bytes for a string that is not UTF-8."""
    names: list[object] = []
    for port in (*model.graph.input, *model.graph.output):
        names += [port.name, *(dim.dim_param for dim in port.type.tensor_type.shape.dim)]
    for body in (model.graph, *model.functions):
        for node in _nested(list(body.node)):
            names += [node.name, node.op_type, node.domain, *node.input, *node.output]
            names += [attribute.name for attribute in node.attribute]
    for name in names:
        if isinstance(name, bytes):
            raise malformed(f"the name {name!r} is not UTF-8 text")
