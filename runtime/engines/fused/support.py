"""Whether kernels run in Triton's interpreter, found out without importing PyTorch or Triton."""

import os


def interpreted() -> bool:
    """Whether Triton runs kernels on the CPU, in its interpreter."""
    return os.environ.get("TRITON_INTERPRET") == "1"
