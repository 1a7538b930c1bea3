"""The execution provider for ONNX Runtime."""

import re

from ._native import NATIVE, UnsupportedError

PROVIDER = "Bf16RewriteExecutionProvider"
OLDEST_ONNXRUNTIME = (1, 25)


def register() -> str:
    """Makes the provider known to ONNX Runtime, and gives its name, for `providers=[...]`."""
    import onnxruntime

    version = tuple(map(int, re.findall(r"\d+", onnxruntime.__version__)[:2]))
    if version < OLDEST_ONNXRUNTIME:
        raise UnsupportedError(
            f"onnxruntime {onnxruntime.__version__} would ignore this provider and run in fp32; "
            "run: pip install 'onnxruntime>=1.25'"
        )
    if all(device.ep_name != PROVIDER for device in onnxruntime.get_ep_devices()):
        onnxruntime.register_execution_provider_library(PROVIDER, str(NATIVE / "libbf16rewrite_provider.so"))
    return PROVIDER
