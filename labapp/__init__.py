"""Acquire phase-retrieval datasets on an optical bench, and reconstruct them.

Names are imported on first use, so that the command line starts without loading PyTorch.
"""

import lazy_loader

import models  # noqa: F401  # its settings for threads must come before PyTorch

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
