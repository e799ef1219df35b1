"""ONNX Runtime's exceptions, and which of them stands for each of Limber's failures."""

import re
from typing import NoReturn

from limber._values import Error


class Status(Exception):
    """Words its message as ONNX Runtime does, since programs search it for the code's name."""

    code = 1
    label = "FAIL"

    @classmethod
    def of(cls, cause: object) -> "Status":
        return cls(f"[ONNXRuntimeError] : {cls.code} : {cls.label} : {cause}")


class Fail(Status):
    pass


class InvalidArgument(Status):
    code, label = 2, "INVALID_ARGUMENT"


class NoSuchFile(Status):
    code, label = 3, "NO_SUCHFILE"


class InvalidProtobuf(Status):
    code, label = 7, "INVALID_PROTOBUF"


class NotImplemented(Status):
    code, label = 9, "NOT_IMPLEMENTED"


class InvalidGraph(Status):
    code, label = 10, "INVALID_GRAPH"


class ModelLoadCanceled(Status):
    code, label = 12, "MODEL_LOAD_CANCELED"


class DeviceReset(Status):
    """This and the rest are never raised. They are for programs that catch them."""


class EngineError(Status):
    pass


class EPFail(Status):
    pass


class ModelLoaded(Status):
    pass


class ModelRequiresCompilation(Status):
    pass


class NoModel(Status):
    pass


class NotFound(Status):
    pass


class RuntimeException(Status):
    pass


# The first whose pattern is in the first line of the message.
_WHILE_LOADING: list[tuple[str, type[Status]]] = [
    (r"^cannot open .*: No such file", NoSuchFile),
    (r"^cannot (open|read|map) |^the compiler ended|^internal error|, which is missing$", Fail),
    (r"^'.*' (is|looks) ", InvalidProtobuf),
    (r"unsupported|not supported", NotImplemented),
    (r"", InvalidGraph),
]


def while_loading(error: Error) -> Status:
    line = str(error).partition("\n")[0]
    return next(kind for pattern, kind in _WHILE_LOADING if re.search(pattern, line)).of(error)


def while_running(error: Error) -> Status:
    """ONNX Runtime blames the caller for an input's form, and for an index out of range."""
    is_argument = re.match(r"(input|Gather|GatherND|ScatterElements|ScatterND) ", str(error))
    return (InvalidArgument if is_argument else Fail).of(error)


def lacking(what: str) -> Status:
    return NotImplemented.of(f"Limber does not support {what}")


class NoSuchAttribute(NotImplemented, AttributeError):
    """An AttributeError too, so that a program which asks `hasattr` takes its other way."""


def no_attribute(name: str) -> Status:
    return NoSuchAttribute.of(f"Limber does not support {name}")


class Absent:
    """Holds the place of a method of ONNX Runtime's, to refuse it by name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = f"{owner.__name__}.{name}"

    def __get__(self, instance: object, owner: type) -> NoReturn:
        raise no_attribute(self._name)
