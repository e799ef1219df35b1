"""Limber compiles models with dynamic shapes, loops, lists and trees, and runs them at any shape.

model = limber.compile("model.onnx")
logits = model(text=ids)
"""

from limber._compile import compile
from limber._native import Executable, Session, __version__, load
from limber._together import Batcher, run_together
from limber._torch import from_torch
from limber._values import Busy, Error, Node, Port, Timeout

__all__ = [
    "Batcher",
    "Busy",
    "Error",
    "Executable",
    "Node",
    "Port",
    "Session",
    "Timeout",
    "__version__",
    "compile",
    "from_torch",
    "load",
    "run_together",
]
