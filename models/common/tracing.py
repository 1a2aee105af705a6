"""A function's operations as a graph, for another runtime to compile.

`torch.export` would take seconds, and meanwhile change how modules behave on every other thread.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.utils._python_dispatch import TorchDispatchMode


class _Tracer(TorchDispatchMode):
    def __init__(self, examples: Sequence[Tensor]) -> None:
        super().__init__()
        self.graph, self.constants = fx.Graph(), nn.Module()
        self._nodes: dict[int, fx.Node] = {}
        for index, example in enumerate(examples):
            self._register_value(example, self.graph.placeholder(f"input{index}"))

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping would import the compiler, which is slow

    def __torch_dispatch__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        inputs: Any = fx.node.map_aggregate((args, kwargs or {}), self.get_node)
        self._register_value(result, self.graph.call_function(func, inputs[0], dict(inputs[1])))
        return result

    def get_node(self, value: Any) -> Any:
        if isinstance(value, Tensor) and id(value) not in self._nodes:
            name = f"constant{len(self._nodes)}"
            setattr(self.constants, name, value)
            self._register_value(value, self.graph.get_attr(name))
        return self._nodes[id(value)] if isinstance(value, Tensor) else value

    def _register_value(self, value: Any, node: fx.Node) -> None:
        """The node keeps the value alive, so that its `id` is not reused."""
        node.meta["val"], self._nodes[id(value)] = value, node
        for index, part in enumerate(value if isinstance(value, list | tuple) else ()):
            self._register_value(part, self.graph.call_function(operator.getitem, (node, index)))


@torch.inference_mode()
def trace_function(
    function: Callable[..., Sequence[Tensor]], examples: Sequence[Tensor]
) -> fx.GraphModule:
    """Trace for the shapes of `examples`. `function` must not branch on values or work in place."""
    with _Tracer(examples) as tracer:
        outputs = function(*examples)
    tracer.graph.output([tracer.get_node(output) for output in outputs])
    return fx.GraphModule(tracer.constants, tracer.graph)
