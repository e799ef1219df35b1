"""Many streams in one process: how many a core holds, beside ONNX Runtime."""

import ctypes
import functools
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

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
Call = Callable[[dict[str, np.ndarray]], Sequence[np.ndarray]]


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


def stateless_server(model: Streaming, call: Call, batched: bool, count: int) -> Server:
    """One session serves all streams, and is passed their states."""
    axis = model.batch_axis
    states = [list(model.first_state.values())] * count

    def run(chunk: np.ndarray, state: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        return call({model.input: chunk, **dict(zip(model.states, state, strict=True))})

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


def servers_of(model: Streaming) -> dict[str, Callable[[int], Server]]:
    """For each way of serving that the model allows, what makes a server of so many streams."""
    carrying = limber.compile(model.path, states=model.states, constants=model.constants)
    own = limber.Session(limber.compile(model.path, constants=model.constants), threads=1)
    inputs = {model.input: model.chunks[0], **model.first_state, **model.constants}
    peer = onnxruntime_session(model.path, inputs, threads=1)

    def call_peer(inputs: dict[str, np.ndarray]) -> Sequence[np.ndarray]:
        return peer.run(None, inputs | dict(model.constants))

    servers: dict[str, Callable[[int], Server]] = {
        "Limber, together": functools.partial(limber_server, model, carrying, True),
        "Limber, one at a time": functools.partial(limber_server, model, carrying, False),
        "ONNX Runtime, one at a time": functools.partial(stateless_server, model, call_peer, False),
    }
    if model.batch_axis is not None:
        for name, call in ("Limber", lambda inputs: own(**inputs)), ("ONNX Runtime", call_peer):
            servers[f"{name}, batched by hand"] = functools.partial(
                stateless_server, model, call, True
            )
    return servers


def streams_held(model: Streaming) -> dict[str, int]:
    servers = servers_of(model)
    outputs = [
        [serve(range(5)) for _ in range(3)][-1] for serve in (make(5) for make in servers.values())
    ]
    for output in outputs:
        compare({"output": output}, {"output": outputs[-1]})
    return {way: most_held(make, model.period) for way, make in servers.items()}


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
    held = [streams_held(model) for model in models.values()]
    print_header("Server", *models)
    for way in sorted(held[0]):
        print_row(way, *(counts.get(way, "cannot") for counts in held))
    theirs = [max(n for way, n in counts.items() if way.startswith("ONNX")) for counts in held]
    ratios = (counts["Limber, together"] / n for counts, n in zip(held, theirs, strict=True))
    print_row("Together, over the peer's best", *(f"{ratio:.2f}x" for ratio in ratios))
    print_idle_cost(models["Silero VAD"])
