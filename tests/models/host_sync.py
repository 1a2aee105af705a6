"""Stands in for a GPU: tensors on the meta device have no values, so reading one fails."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

META = torch.device("meta")
aten = torch.ops.aten
_READS = {
    aten._local_scalar_dense,
    aten.item,
    aten.nonzero,
    aten.masked_select,
    aten.equal,
    aten._linalg_check_errors,
    aten.bincount,
    aten._unique2,
}


class SyncCounter(TorchDispatchMode):
    """Lists the operations that would make the host wait for a GPU; fails on mixed devices."""

    def __init__(self):
        super().__init__()
        self.synchronisations = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        operation = func.overloadpacket
        if operation is aten.copy_ and args[0].device != args[1].device:
            if not (args[2:] or [kwargs.get("non_blocking")])[0]:
                self.synchronisations.append("copy_")
            return args[0]
        is_transfer = operation is aten._to_copy and kwargs.get("device") not in (
            None,
            args[0].device,
        )
        is_masked = operation in (aten.index, aten.index_put_, aten.index_put) and any(
            index is not None and index.dtype == torch.bool for index in args[1]
        )
        if operation in _READS or is_transfer or is_masked:
            self.synchronisations.append(str(operation))
        devices = {tensor.device for tensor in tensors if tensor.ndim}
        assert len(devices) <= 1, f"{func} mixes the devices {devices}"
        return func(*args, **kwargs)
