"""Checks an export against what the TFLite loader in LLVM demands.

That loader (TFLiteUtils.cpp) reports few of these faults: it reads the wrong
tensor instead.
"""

import json
import math
import pathlib

from ai_edge_litert import schema_py_generated as flatbuffer

from compiler_opt.formats import policy_files
from compiler_opt.formats.export_files import MODEL, OUTPUT_SPEC
from compiler_opt.schema import features

_TYPES = {
    "float": flatbuffer.TensorType.FLOAT32,
    "int32_t": flatbuffer.TensorType.INT32,
    "int64_t": flatbuffer.TensorType.INT64,
}
COLUMNS = 33
# The bytes of each input that LLVM 22's eviction advisor offers.
_OFFERED = {
    name: COLUMNS * (8 if name in features.INTEGER_STATE else 4)
    for name in (features.MASK, *features.STATE)
} | dict.fromkeys(("progress", "discount", "reward", "step_type"), 4)


def violations(folder: pathlib.Path) -> list[str]:
    """Returns a sentence for each rule that the export in `folder` breaks."""
    model = flatbuffer.ModelT.InitFromPackedBuf((folder / MODEL).read_bytes())
    graph = model.subgraphs[0]
    found = [
        f"{code.customCode.decode()} is not a builtin op"
        for code in model.operatorCodes
        if code.customCode
    ]
    found += [
        f"{tensor.name.decode()} has a dynamic shape"
        for tensor in graph.tensors
        if tensor.shapeSignature is not None and -1 in tensor.shapeSignature
    ]
    if list(graph.inputs) != list(range(len(graph.inputs))):
        found.append("the inputs are not tensors 0 to n-1, in order")
    found += [
        f"LLVM has no type for the input {graph.tensors[i].name.decode()}"
        for i in graph.inputs
        if graph.tensors[i].type not in _TYPES.values()
    ]

    outputs = {graph.tensors[i].name.decode(): graph.tensors[i] for i in graph.outputs}
    for entry in json.loads((folder / OUTPUT_SPEC).read_text(encoding="utf-8")):
        spec = entry["tensor_spec"]
        name = f"{spec['name']}:{spec['port']}"
        if name not in outputs:
            found.append(f"{OUTPUT_SPEC} names {name}, which is not an output")
        elif (outputs[name].type, list(outputs[name].shape)) != (
            _TYPES.get(spec["type"]),
            spec["shape"],
        ):
            found.append(f"{OUTPUT_SPEC} has the wrong type or shape for {name}")
    return found


def policy_violations(folder: pathlib.Path) -> list[str]:
    """The same for the further rules of -regalloc-model."""
    model = flatbuffer.ModelT.InitFromPackedBuf((folder / MODEL).read_bytes())
    graph = model.subgraphs[0]
    offered = {f"{policy_files.SIGNATURE}_{n}:0": size for n, size in _OFFERED.items()}
    found = []
    for tensor in (graph.tensors[i] for i in graph.inputs):
        size = math.prod(tensor.shape) * (8 if tensor.type == _TYPES["int64_t"] else 4)
        if offered.get(tensor.name.decode()) != size:
            found.append(f"LLVM offers no {tensor.name.decode()} of {size} bytes")
    first, *_ = json.loads((folder / OUTPUT_SPEC).read_text(encoding="utf-8"))
    spec = first["tensor_spec"]
    described = first["logging_name"], spec["type"], math.prod(spec["shape"])
    if described != (features.ACTION, "int64_t", 1):
        found.append(f"{OUTPUT_SPEC} does not start with one int64 {features.ACTION}")
    return found
