from limber.onnxruntime._binding import IOBinding
from limber.onnxruntime._memory import OrtDevice
from limber.onnxruntime._session import InferenceSession
from limber.onnxruntime._value import OrtValue

Session = InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtDevice", "OrtValue", "Session"]
