"""With this folder first on the path, `onnxruntime` is `limber.onnxruntime`."""

import sys
from importlib.machinery import PathFinder

import limber.onnxruntime

for name, module in list(sys.modules.items()):
    if name.startswith("limber.onnxruntime"):
        sys.modules[name.removeprefix("limber.")] = module

# ONNX Runtime's tools that only edit models, as onnxruntime.quantization does, still import.
for folder in sys.path:
    real = PathFinder.find_spec("onnxruntime", [folder])
    if real and real.submodule_search_locations:
        limber.onnxruntime.__path__.extend(real.submodule_search_locations)
