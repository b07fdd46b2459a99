"""Convolutions and poolings as a LiteRT model.

TensorFlow's converter takes seconds for each network, and this a few milliseconds.
"""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from slidelane.plugins.networks.lowering import Convolution, Step

_OPERATORS = schema.BuiltinOperator.CONV_2D, schema.BuiltinOperator.MAX_POOL_2D
_TYPES = {
    "float32": schema.TensorType.FLOAT32,
    "int8": schema.TensorType.INT8,
    "int32": schema.TensorType.INT32,
}
INT8_ZERO = -128
"""An int8 feature is its float value, from 0 to 255, plus this."""


def as_litert(steps: Sequence[Step], channels: int, dtype: str) -> bytes:
    """Activations other than ReLU are left to the caller, as are poolings that dilate."""
    graph = _Graph(dtype)
    first = current = graph.feature(channels)
    for step in steps:
        if isinstance(step, Convolution):
            channels = len(step.bias)
            inputs = [current, *graph.weights(step)]
            options = schema.Conv2DOptionsT()
            options.dilationHFactor = options.dilationWFactor = step.dilation
            if step.activation == "relu":
                options.fusedActivationFunction = schema.ActivationFunctionType.RELU
        else:
            inputs, options = [current], schema.Pool2DOptionsT()
            options.filterHeight = options.filterWidth = 2
        options.padding = schema.Padding.VALID
        options.strideH = options.strideW = step.stride
        graph.operator(
            isinstance(step, Convolution), options, inputs, current := graph.feature(channels)
        )
    return graph.serialised(first, current)


class _Graph:
    def __init__(self, dtype: str) -> None:
        self._dtype = dtype
        self._tensors: list[Any] = []
        self._operators: list[Any] = []
        self._buffers = [schema.BufferT()]

    def feature(self, channels: int) -> int:
        return self._tensor([1, 1, 1, channels], self._dtype, np.ones(1), INT8_ZERO)

    def weights(self, step: Convolution) -> list[int]:
        kernel, bias = step.kernel.transpose(3, 0, 1, 2), step.bias
        scales = step.int8_scales
        if self._dtype == "int8":
            kernel = (kernel / scales[:, None, None, None]).round().astype(np.int8)
            bias = (bias / scales).round().astype(np.int32)
        return [self._tensor(one.shape, one.dtype.name, scales, 0, one) for one in (kernel, bias)]

    def operator(self, convolves: bool, options: Any, inputs: list[int], output: int) -> None:
        operator, kinds = schema.OperatorT(), schema.BuiltinOptions
        operator.opcodeIndex, operator.inputs, operator.outputs = (
            int(not convolves),
            inputs,
            [output],
        )
        operator.builtinOptionsType = kinds.Conv2DOptions if convolves else kinds.Pool2DOptions
        operator.builtinOptions = options
        self._operators.append(operator)

    def serialised(self, first: int, last: int) -> bytes:
        graph, model = schema.SubGraphT(), schema.ModelT()
        graph.tensors, graph.operators = self._tensors, self._operators
        graph.inputs, graph.outputs = [first], [last]
        model.version, model.subgraphs, model.buffers = 3, [graph], self._buffers
        model.operatorCodes = [schema.OperatorCodeT(code, None, 1, code) for code in _OPERATORS]
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def _tensor(
        self,
        shape: Sequence[int],
        dtype: str,
        scales: NDArray[Any],
        zero: int,
        content: NDArray[Any] | None = None,
    ) -> int:
        tensor = schema.TensorT()
        tensor.shape, tensor.type = list(shape), _TYPES[dtype]
        if dtype != "float32":
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale = scales.astype(np.float32)
            tensor.quantization.zeroPoint = np.full(len(scales), zero, np.int64)
        if content is not None:
            tensor.buffer = len(self._buffers)
            self._buffers.append(schema.BufferT(np.frombuffer(content.tobytes(), np.uint8)))
        self._tensors.append(tensor)
        return len(self._tensors) - 1
