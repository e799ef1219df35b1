"""Many streams in one process: how many a core holds, beside ONNX Runtime."""

import ctypes
import functools
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import limber
import numpy as np
import torch
from torch import Tensor, nn

from bench.export import FOLDER, build, export, silero_trial
from bench.runners import onnxruntime_session
from bench.speed import print_header, print_row
from bench.workloads import Workload
from tools.cases import Arrays, compare

LATENCY, PROBE_SECONDS, MOST_AT_ONCE = 0.010, 1.0, 64

# Gives each of these streams its next chunk, and gives the last one's first output.
Server = Callable[[Sequence[int]], np.ndarray]


@dataclass
class Streaming:
    """A model that takes a chunk every `period` seconds, and gives its output before its states."""

    path: Path
    period: float
    chunks: list[np.ndarray]
    input: str
    states: dict[str, str]
    first_state: Arrays
    constants: Arrays
    batch_axis: int | None  # Of its states, if it can be batched by hand along the chunks' first.

    def chunk_of(self, stream: int) -> np.ndarray:
        return self.chunks[stream % len(self.chunks)]


class Resumed(nn.Module):
    def __init__(self, transducer: nn.Module) -> None:
        super().__init__()
        self.transducer = transducer

    def forward(self, frames: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.transducer.decode(frames, h, c)


def silero() -> Streaming:
    noise = np.random.default_rng(0).standard_normal((97, 1, 576), np.float32) / 10
    path, state = silero_trial(1).folder / "model.onnx", np.zeros((2, 1, 128), np.float32)
    rate = {"sr": np.array(16000)}
    return Streaming(
        path, 0.032, list(noise), "input", {"state": "stateN"}, {"state": state}, rate, 1
    )


def transducer() -> Streaming:
    """The RNN-T workload, with eight frames of 10 ms in a chunk."""
    whole = build("rnnt_greedy")
    zeros = torch.zeros(1, whole.module.hidden)
    work = Workload(
        Resumed(whole.module),
        {"frames": {0: "time"}, "h": {}, "c": {}},
        ["tokens", "next_h", "next_c"],
        lambda batch, length: (*whole.sample(batch, length), zeros, zeros.clone()),
        (1, 8),
    )
    export(work, folder := FOLDER / "rnnt_streaming")
    chunks = [whole.sample(1, 8)[0].numpy() for _ in range(97)]
    states = {"h": "next_h", "c": "next_c"}
    first = dict.fromkeys(states, zeros.numpy())
    return Streaming(folder / "model.onnx", 0.08, chunks, "frames", states, first, {}, None)


def limber_server(
    model: Streaming, executable: limber.Executable, together: bool, count: int
) -> Server:
    sessions = [limber.Session(executable, threads=1) for _ in range(count)]
    calls = [(sessions[k], {model.input: model.chunk_of(k)}) for k in range(count)]

    def serve(streams: Sequence[int]) -> np.ndarray:
        if not together or len(streams) == 1:
            return [sessions[k](model.chunk_of(k)) for k in streams][-1]
        last = limber.run_together([calls[k] for k in streams], threads=1)[-1]
        if isinstance(last, limber.Error):
            raise last
        return next(iter(last.values()))

    return serve


def peer_server(model: Streaming, session: Any, batched: bool, count: int) -> Server:
    axis = model.batch_axis
    states = [list(model.first_state.values())] * count

    def run(chunk: np.ndarray, state: Sequence[np.ndarray]) -> list[np.ndarray]:
        carried = dict(zip(model.states, state, strict=True))
        return session.run(None, {model.input: chunk, **carried, **model.constants})

    def serve(streams: Sequence[int]) -> np.ndarray:
        for k in streams:
            output, *states[k] = run(model.chunk_of(k), states[k])
        return output

    if not batched or axis is None:
        return serve
    tables = [np.repeat(state, count, axis) for state in model.first_state.values()]
    chunks = np.concatenate([model.chunk_of(k) for k in range(count)])

    def serve_as_one(streams: Sequence[int]) -> np.ndarray:
        rows = (slice(None),) * axis + (np.array(streams),)
        output, *after = run(chunks[rows[-1]], [table[rows] for table in tables])
        for table, state in zip(tables, after, strict=True):
            table[rows] = state
        return output[-1:]

    return serve_as_one


def is_held(serve: Server, count: int, period: float) -> bool:
    """Chunks come evenly whatever the server does, and it takes all that wait, up to a limit."""
    for first in range(0, count, MOST_AT_ONCE):
        serve(range(first, min(first + MOST_AT_ONCE, count)))
    gap, total = period / count, int(PROBE_SECONDS / period * count)
    done = late = 0
    start = time.perf_counter()
    while done < total and late <= total // 100:
        arrived = min(
            int((time.perf_counter() - start) / gap) + 1, total, done + min(MOST_AT_ONCE, count)
        )
        if arrived > done:
            serve([k % count for k in range(done, arrived)])
            first_in_time = int((time.perf_counter() - start - LATENCY) / gap) + 1
            late += min(max(first_in_time - done, 0), arrived - done)
            done = arrived
    return late <= total // 100


def most_held(server_of: Callable[[int], Server], period: float) -> int:
    """To within 3 percent. A count has two tries, since the machine may stall in one."""
    low, high = 16, 16384
    while high > low * 1.03 + 1:
        count = int((low * high) ** 0.5)
        if any(is_held(server_of(count), count, period) for _ in range(2)):
            low = count
        else:
            high = count
    return low


def print_streams_held(title: str, model: Streaming) -> None:
    executable = limber.compile(model.path, states=model.states, constants=model.constants)
    peer = onnxruntime_session(
        model.path,
        {model.input: model.chunks[0], **model.first_state, **model.constants},
        threads=1,
    )
    servers = [functools.partial(limber_server, model, executable, way) for way in (True, False)]
    ways = [False] if model.batch_axis is None else [True, False]
    servers += [functools.partial(peer_server, model, peer, way) for way in ways]
    outputs = [[serve(range(5)) for _ in range(3)][-1] for serve in (make(5) for make in servers)]
    for output in outputs:
        compare({"output": output}, {"output": outputs[-1]})
    together, alone, *theirs = (most_held(make, model.period) for make in servers)
    by_hand = theirs[0] if len(theirs) > 1 else "cannot"
    print_row(
        title, together, alone, by_hand, theirs[-1], f"{max(together, alone) / max(theirs):.2f}x"
    )


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def thread_count() -> int:
    return len(os.listdir("/proc/self/task"))


def print_idle_cost(model: Streaming, count: int = 10_000) -> None:
    executable = limber.compile(model.path, states=model.states, constants=model.constants)
    ctypes.CDLL(None).malloc_trim(0)  # Else they would fill what earlier work has freed.
    megabytes, threads = resident_megabytes(), thread_count()
    sessions = [limber.Session(executable) for _ in range(count)]
    for session in sessions:
        session(model.chunks[0])
    megabytes, threads = resident_megabytes() - megabytes, thread_count() - threads
    print(f"\n{count:,} idle sessions of Silero VAD add {megabytes:.1f} MB and {threads} threads.")


def streams(names: list[str]) -> None:
    """The live streams that one core holds with 99 percent of chunks done in 10 ms."""
    models = {"Silero VAD": silero(), "Streaming RNN-T": transducer()}
    print_header(
        "Model",
        "Limber, together",
        "one at a time",
        "ONNX Runtime, batched by hand",
        "one at a time",
        "Ratio",
    )
    for title, model in models.items():
        print_streams_held(title, model)
    print_idle_cost(models["Silero VAD"])
