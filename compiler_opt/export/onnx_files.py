"""Writes the encoder of any columns as ONNX, and runs that with onnxruntime."""

import logging
import pathlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import onnxruntime
import tensorflow as tf
import tf2onnx
from tensorflow.python.framework import convert_to_constants

from compiler_opt.export import parity
from compiler_opt.formats import export_files

_OPSET = 18


def write(signature: Any, path: pathlib.Path) -> None:
    """Takes a concrete function, whose inputs and output keep their names."""
    logging.getLogger("tf2onnx").setLevel(logging.ERROR)
    frozen = convert_to_constants.convert_variables_to_constants_v2(
        signature, aggressive_inlining=True
    )
    inputs, (output,) = [tensor.name for tensor in frozen.inputs], frozen.outputs
    names = {name: name.removesuffix(":0") for name in inputs}
    with tf.Graph().as_default():
        model, _ = tf2onnx.convert.from_graph_def(
            frozen.graph.as_graph_def(),
            name="encoder",
            input_names=inputs,
            output_names=[output.name],
            tensors_to_rename=names | {output.name: export_files.OUTPUT},
            opset=_OPSET,
            custom_op_handlers={
                "Bucketize": (_bucketize, []),
                "SelectV2": (_where, []),
            },
        )
    for value in (*model.graph.input, *model.graph.output):
        axes = value.type.tensor_type.shape.dim
        axes[0].dim_param = "columns"
        if value.name != export_files.OUTPUT:
            axes[1].dim_param = "instructions"
    onnx.checker.check_model(model)
    path.write_bytes(model.SerializeToString())


def _where(graph: Any, node: Any, name: str, arguments: object) -> None:
    """Unless told so, tf2onnx multiplies by the condition, which lets NaN through."""
    node.type = "Where"


def _bucketize(graph: Any, node: Any, name: str, arguments: object) -> None:
    """ONNX has no such op, so this bisects for how many boundaries are not above."""
    boundaries = np.array(node.get_attr_value("boundaries"), np.float32)
    bits = boundaries.size.bit_length()
    # Entry i is the boundary that a count of i needs. Past the last, none is reached.
    table = np.full(2**bits, np.inf, np.float32)
    table[1 : boundaries.size + 1] = boundaries

    def constant(values: np.ndarray) -> str:
        return graph.make_const(tf2onnx.utils.make_name(name), values).output[0]

    def op(kind: str, *inputs: str) -> str:
        return graph.make_node(kind, list(inputs)).output[0]

    values, stored, count = (
        node.input[0],
        constant(table),
        constant(np.zeros(1, np.int32)),
    )
    for bit in reversed(range(bits)):
        more = op("Add", count, constant(np.array(2**bit, np.int32)))
        reached = op("LessOrEqual", op("Gather", stored, more), values)
        count = op("Where", reached, more, count)
    graph.replace_all_inputs(node.output[0], count)
    graph.remove_node(node.name)


def runner(path: pathlib.Path) -> parity.Runner:
    session = onnxruntime.InferenceSession(
        path.read_bytes(), providers=["CPUExecutionProvider"]
    )

    def run(inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        (encodings,) = session.run([export_files.OUTPUT], dict(inputs))
        return {export_files.OUTPUT: encodings}

    return run
