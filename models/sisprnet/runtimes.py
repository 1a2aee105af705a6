"""Ways to run a network, and the choice of the fastest accurate one."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from models.common.device import CPU, get_device_name
from models.common.metrics import compute_psnr_db
from models.common.programs import OpenVinoProgram, import_openvino
from models.sisprnet.compact import CompactSisprNet
from models.sisprnet.folding import fold_network
from models.sisprnet.quantisation import quantise_network
from models.sisprnet.weights import Network

MIN_AGREEMENT_DB = 47.0
"""An error this small costs a 30 dB reconstruction less than 0.1 dB."""

Array = NDArray[np.float32]
logger = logging.getLogger(__name__)


class Runtime(Protocol):
    name: str

    def __call__(self, counts: Array) -> Array:
        """Map (N, crop_px, crop_px) counts to new (N, 2, object_px, object_px) outputs."""


class EagerRuntime:
    """Plain PyTorch in float32: the reference for the others."""

    def __init__(self, network: Network, device: torch.device = CPU) -> None:
        self._network, self._device = network.to(device), device
        self.name = f"{get_device_name(device)}, PyTorch float32"

    @torch.no_grad()
    def __call__(self, counts: Array) -> Array:
        return self._network(torch.from_numpy(counts).to(self._device)).cpu().numpy()


class OpenVinoRuntime:
    """Compiled for one frame, which already occupies the CPU fully."""

    def __init__(self, network: Network, example: Tensor, precision: str) -> None:
        folded = fold_network(network)
        module = quantise_network(folded) if precision == "int8" else folded
        self._program = program = OpenVinoProgram(lambda x: [module(x)], [example], precision)
        self._input, self._output = program.inputs[0].numpy()[0], program.outputs[0].numpy()[0]
        self.name = program.name

    def __call__(self, counts: Array) -> Array:
        outputs = np.empty((len(counts), *self._output.shape), np.float32)
        for frame, output in zip(counts, outputs, strict=True):
            self._input[...] = frame
            self._program.run()
            output[...] = self._output
        return outputs


class CudaGraphRuntime:
    """A single frame replays one captured graph between pinned buffers; a batch runs eagerly."""

    def __init__(
        self, network: Network, example: Tensor, device: torch.device, dtype: torch.dtype
    ) -> None:
        self.name = f"{get_device_name(device)}, CUDA graph {str(dtype).split('.')[1]}"
        self._network, self._device = fold_network(network).to(device, dtype), device
        self._is_half, self._input = dtype == torch.float16, example.pin_memory()
        self._stream, self._graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()
        torch.cuda.synchronize(device)
        with torch.cuda.stream(self._stream):
            for _ in range(3):  # libraries must have chosen their kernels before the capture
                self._output = self._run_network(self._input).cpu().pin_memory()
            with torch.cuda.graph(
                self._graph, stream=self._stream, capture_error_mode="thread_local"
            ):
                self._output.copy_(self._run_network(self._input), non_blocking=True)

    @torch.no_grad()
    def _run_network(self, counts: Tensor) -> Tensor:
        with torch.autocast("cuda", torch.float16, enabled=self._is_half, cache_enabled=False):
            return self._network(counts.to(self._device, non_blocking=True)).float()

    def __call__(self, counts: Array) -> Array:
        if len(counts) > 1:
            return self._run_network(torch.from_numpy(counts)).cpu().numpy()
        self._input.numpy()[...] = counts
        with torch.cuda.stream(self._stream):
            self._graph.replay()
        self._stream.synchronize()
        return self._output.numpy().copy()


def list_runtime_factories(
    network: Network, example: Tensor, device: torch.device
) -> Iterator[Callable[[], Runtime]]:
    """Yield the optimised runtimes for `device`, fastest first. `example` is one frame's input."""
    if device.type == "cuda":
        for dtype in torch.float16, torch.float32:
            yield partial(CudaGraphRuntime, network, example, device, dtype)
        return
    try:
        native = import_openvino().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    except Exception as error:  # a missing package or DLL, or an unsupported processor
        logger.warning("OpenVINO cannot be loaded, so PyTorch is used: %s", error)
        return
    has_int8 = isinstance(network, CompactSisprNet) and "INT8" in native
    for precision in ["int8"] * has_int8 + ["bfloat16"] * ("BF16" in native) + ["float32"]:
        yield partial(OpenVinoRuntime, network, example, precision)


def select_runtime(network: Network, example: Tensor, device: torch.device) -> Runtime:
    """Return the first optimised runtime that agrees with float32 on `example`, else PyTorch's."""
    expected = EagerRuntime(network)(example.numpy())[0, 1]
    for create_runtime in list_runtime_factories(network, example, device):
        try:
            runtime = create_runtime()
            agreement_db = compute_psnr_db(runtime(example.numpy())[0, 1], expected)
        except Exception as error:  # such as a full GPU, or any of OpenVINO's conversion errors
            logger.warning("Skipping a runtime that failed: %s", error)
            continue
        if agreement_db >= MIN_AGREEMENT_DB:
            return runtime
        logger.info("%s agrees with float32 to only %.0f dB", runtime.name, agreement_db)
    return EagerRuntime(network, device)
