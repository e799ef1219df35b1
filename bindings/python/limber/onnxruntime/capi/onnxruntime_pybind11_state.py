# ruff: noqa: F401, F403
from limber.onnxruntime._binding import IOBinding as SessionIOBinding
from limber.onnxruntime._descriptions import ModelMetadata, NodeArg
from limber.onnxruntime._environment import *
from limber.onnxruntime._errors import *
from limber.onnxruntime._memory import *
from limber.onnxruntime._options import *
from limber.onnxruntime._providers import get_all_providers, get_available_providers, get_device
from limber.onnxruntime._session import InferenceSession
from limber.onnxruntime._value import OrtValue
