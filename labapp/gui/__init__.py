"""The window. No other part of `labapp` imports Qt."""

import torch  # noqa: F401  # on Windows, PyTorch's DLLs fail to load after Qt's
