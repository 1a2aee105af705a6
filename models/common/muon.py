"""Muon for convolutions. PyTorch's takes only matrices, in bfloat16, which many CPUs emulate."""

from typing import Any

import torch
from torch import Tensor, nn

ADAM_RATE_FACTOR, MOMENTUM, WEIGHT_DECAY = 0.25, 0.95, 0.02
_NEWTON_SCHULZ = 3.4445, -4.775, 2.0315
"""Jordan et al.'s coefficients, which push all singular values towards one in five steps."""


class Muon(torch.optim.Adam):
    """Orthogonalised momentum for hidden kernels; Adam for vectors and layers named `decoder`."""

    def __init__(self, module: nn.Module) -> None:
        named = dict(module.named_parameters())
        kernels = [name for name in named if named[name].ndim == 4 and "decoder" not in name]
        self._kernels = {named.pop(name): torch.zeros(()) for name in kernels}
        self._module = module
        super().__init__(named.values(), betas=(0.9, 0.98), fused=True)

    def zero_grad(self, set_to_none: bool = True) -> None:
        self._module.zero_grad(set_to_none)

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        """Clip the gradient's norm to one, and update at the first group's learning rate."""
        nn.utils.clip_grad_norm_(self._module.parameters(), 1.0, foreach=True)
        rate = self.param_groups[0]["lr"]
        self.param_groups[0]["lr"] = ADAM_RATE_FACTOR * rate
        super().step()
        self.param_groups[0]["lr"] = rate
        for kernel, momentum in self._kernels.items():
            assert kernel.grad is not None
            self._kernels[kernel] = momentum = MOMENTUM * momentum + kernel.grad
            update = _orthogonalise(kernel.grad.add(momentum, alpha=MOMENTUM).flatten(1))
            kernel.mul_(1 - rate * WEIGHT_DECAY).sub_(update.reshape(kernel.shape), alpha=rate)


def _orthogonalise(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return _orthogonalise(matrix.T).T
    matrix, (a, b, c) = matrix / (matrix.norm() + 1e-7), _NEWTON_SCHULZ
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
