"""Silences a library that reports through every channel there is."""

import contextlib
import ctypes
import logging
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from unittest import mock

# Two threads would restore each other's silence.
ONE_AT_A_TIME = threading.RLock()


def flush() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        if stream and not stream.closed:
            stream.flush()
    ctypes.CDLL(None).fflush(None)


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Drops the whole process's warnings, log records, and writes to standard output and error."""
    with ONE_AT_A_TIME, contextlib.ExitStack() as undo:
        undo.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        undo.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        # Python's own streams stay in place: a log handler that is made meanwhile keeps its stream.
        for stream in {sys.stdout, sys.stderr} - {None}:
            undo.enter_context(mock.patch.object(stream, "write", len))
        flush()
        nowhere = undo.enter_context(open(os.devnull, "wb"))
        for descriptor in (1, 2):
            saved = os.dup(descriptor)
            undo.callback(os.close, saved)
            undo.callback(os.dup2, saved, descriptor)
            os.dup2(nowhere.fileno(), descriptor)
        undo.callback(flush)
        yield
