"""A function of fixed shapes, compiled to run repeatedly between its own buffers."""

import logging
import sys
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from models.common.device import get_device_name
from models.common.tracing import trace_function

TensorFunction = Callable[..., Sequence[Tensor]]
MAX_RELATIVE_ERROR = 1e-2

logger = logging.getLogger(__name__)


class Program(Protocol):
    """Write into `inputs`, call `run`, and read `outputs` before the next call."""

    name: str
    inputs: list[Tensor]
    outputs: list[Tensor]

    def run(self) -> None: ...


class EagerProgram:
    """Plain PyTorch: the reference for the others."""

    def __init__(self, function: TensorFunction, examples: Sequence[Tensor]) -> None:
        self.name = f"{get_device_name(examples[0].device)}, PyTorch float32"
        self._function, self.inputs = function, [example.clone() for example in examples]
        self.outputs: list[Tensor] = []

    @torch.no_grad()
    def run(self) -> None:
        self.outputs = list(self._function(*self.inputs))


class CudaGraphProgram:
    """Replays one captured graph."""

    def __init__(self, function: TensorFunction, examples: Sequence[Tensor]) -> None:
        eager, device = EagerProgram(function, examples), examples[0].device
        self.name = f"{get_device_name(device)}, CUDA graph float32"
        stream, graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()
        torch.cuda.synchronize(device)
        with torch.cuda.stream(stream):
            for _ in range(3):  # libraries must have chosen their kernels before the capture
                eager.run()
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                eager.run()
        self.inputs, self.outputs, self._graph = eager.inputs, eager.outputs, graph

    def run(self) -> None:
        self._graph.replay()


class OpenVinoProgram:
    """Compiled for the CPU."""

    def __init__(
        self, function: TensorFunction, examples: Sequence[Tensor], precision: str = "float32"
    ) -> None:
        openvino = import_openvino()
        from openvino.frontend.pytorch.fx_decoder import TorchFXPythonDecoder

        decoder = TorchFXPythonDecoder(trace_function(function, examples))
        log_level, handlers = logging.root.level, logging.root.handlers.copy()
        try:
            model = openvino.convert_model(decoder, input=[list(x.shape) for x in examples])
        finally:  # the converter changes the root logger, which would hide or garble our warnings
            logging.root.setLevel(log_level)
            logging.root.handlers = handlers
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if precision == "bfloat16" else "f32",
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
            # Pinned threads would stall behind the acquisition's whenever the two share a core.
            "ENABLE_CPU_PINNING": False,
        }
        self._request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
        self.inputs = [torch.from_numpy(tensor.data) for tensor in self._request.input_tensors]
        self.outputs = [torch.from_numpy(tensor.data) for tensor in self._request.output_tensors]
        self.name = f"CPU, OpenVINO {precision}"

    def run(self) -> None:
        self._request.infer(share_outputs=True)


def compile_program(function: TensorFunction, examples: Sequence[Tensor]) -> Program:
    """Return the fast program for the device of `examples` if it agrees with PyTorch on them."""
    (eager := EagerProgram(function, examples)).run()
    try:
        program = (CudaGraphProgram if examples[0].is_cuda else OpenVinoProgram)(function, examples)
        assign_tensors(program.inputs, examples)
        program.run()
        for output, expected in zip(program.outputs, eager.outputs, strict=True):
            if not (output - expected).norm() <= MAX_RELATIVE_ERROR * expected.norm():
                raise ArithmeticError(f"{program.name} disagrees with PyTorch")
    except Exception as error:  # such as a missing DLL, a full GPU, or a conversion error
        logger.warning("Using PyTorch, which is slower, since a runtime failed: %s", error)
        return eager
    return program


def assign_tensors(targets: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    """Copy `values` into the first of `targets`."""
    for target, value in zip(targets, values, strict=False):
        if target.is_cpu:  # PyTorch would wake its threads, which takes longer than the copy
            target.numpy()[...] = value.numpy()
        else:
            target.copy_(value)


def import_openvino() -> Any:
    """Return the package, which would report its own import to Intel if it could."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    return openvino
