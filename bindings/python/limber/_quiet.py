"""Silences a library that reports through every channel there is."""

import contextlib
import ctypes
import logging
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

# Two threads would restore each other's silence.
ONE_AT_A_TIME = threading.RLock()


def flush() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        if stream and not stream.closed:
            stream.flush()
    ctypes.CDLL(None).fflush(None)


def descriptor_of(stream: Any) -> int | None:
    try:
        return int(stream.fileno())
    except (AttributeError, OSError, ValueError):
        return None


def writer_to(descriptor: int, stream: Any) -> Callable[[str], int]:
    def write(text: str) -> int:
        with open(
            descriptor, "w", encoding=stream.encoding, errors=stream.errors, closefd=False
        ) as file:
            return file.write(text)

    return write


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Drops this thread's warnings, log records and prints, and all native code's output."""
    silenced = threading.get_ident()

    def for_others(function: Callable[..., Any], instead: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args: (instead if threading.get_ident() == silenced else function)(*args)

    class ByThread(type):
        def __subclasscheck__(cls, category: type) -> bool:
            return threading.get_ident() == silenced

    class OwnWarning(Warning, metaclass=ByThread):
        """A filter takes any warning of this thread's for one."""

    with ONE_AT_A_TIME, contextlib.ExitStack() as undo:
        undo.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore", OwnWarning)
        handle = for_others(logging.Logger.handle, lambda *_: None)
        undo.enter_context(mock.patch.object(logging.Logger, "handle", handle))
        flush()
        saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
        for copy in saved.values():
            undo.callback(os.close, copy)
        # Python's own streams stay in place: a log handler that is made meanwhile keeps its stream.
        for stream in {sys.stdout, sys.stderr} - {None}:
            number = descriptor_of(stream)
            write = writer_to(saved[number], stream) if number in (1, 2) else stream.write
            undo.enter_context(mock.patch.object(stream, "write", for_others(write, len)))
        nowhere = undo.enter_context(open(os.devnull, "wb"))
        for descriptor, copy in saved.items():
            undo.callback(os.dup2, copy, descriptor)
            os.dup2(nowhere.fileno(), descriptor)
        undo.callback(flush)
        yield
