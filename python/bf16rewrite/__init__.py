"""Put ONNX models in bf16, say why, prove their accuracy, and run them."""

from ._jobs import Report, Training, Tuning, compare, gradients, train, tune
from ._model import Model, TensorInfo, load
from ._native import Error, UnsupportedError, UsageError, lib, text_of
from ._options import Policy
from ._provider import PROVIDER, Placement, enabled, library_path, placement, register
from ._session import Session

__version__ = text_of(lib.bf16r_version())
__all__ = [
    "PROVIDER",
    "Error",
    "Model",
    "Placement",
    "Policy",
    "Report",
    "Session",
    "TensorInfo",
    "Training",
    "Tuning",
    "UnsupportedError",
    "UsageError",
    "compare",
    "enabled",
    "gradients",
    "library_path",
    "load",
    "placement",
    "register",
    "train",
    "tune",
]
