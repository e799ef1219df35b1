"""Runs the cases on a GPU, with regions and without, and times the workloads beside PyTorch.

It is the script of the bundle that `./dev gpu-bundle` makes, and needs only NumPy and PyTorch.
"""

import argparse
import functools
import json
import os
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeAlias
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bench.workloads import BATCHED, BUILDERS, TEXT, Workload, tokens
from tools.cases import (
    ROOT,
    RefusalError,
    WrongResultError,
    check_case,
    compare,
    find_cases,
    run_tool,
)

SECONDS_FOR_EACH = 0.5
LARGE_BATCH = (32, 128)
TOGETHER = 3
# Their Python branches on what the device computes, which a CUDA graph cannot hold.
UNCAPTURABLE = {"seq2seq_greedy", "seq2seq_beam", "rnnt_greedy", "tree_lstm", "gpt_generate"}

Outputs: TypeAlias = Tensor | tuple[Tensor, ...]


class BertLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv, self.mix = nn.Linear(768, 3 * 768), nn.Linear(768, 768)
        self.up, self.down = nn.Linear(768, 3072), nn.Linear(3072, 768)
        self.first_norm, self.second_norm = nn.LayerNorm(768), nn.LayerNorm(768)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).reshape(x.size(0), x.size(1), 36, 64).transpose(1, 2).chunk(3, 1)
        attended = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        x = self.first_norm(x + self.mix(attended))
        return self.second_norm(x + self.down(F.gelu(self.up(x))))


class BertGru(nn.Module):
    """The sizes of bench.workloads.bert_gru, without the `transformers` package."""

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.place = nn.Embedding(30522, 768), nn.Embedding(512, 768)
        self.layers = nn.Sequential(nn.LayerNorm(768), *(BertLayer() for _ in range(12)))
        self.rnn = nn.GRU(768, 256, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(512, 1)

    def forward(self, text: Tensor) -> Tensor:
        last = self.rnn(self.layers(self.embed(text) + self.place.weight[: text.size(1)]))[1]
        return self.head(torch.cat([last[-2], last[-1]], 1))


def build(name: str) -> Workload:
    """The workload, with its weights drawn from a seed."""
    torch.manual_seed(0)
    work = (
        Workload(BertGru(), TEXT, ["score"], tokens(30522), (1, 37), BATCHED, False)
        if name == "bert_gru"
        else BUILDERS[name](True)
    )
    work.module.eval()
    return work


def case_passes(case: Path, target: str) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        try:
            for flags in ([], ["--no-regions"]):
                check_case(case, Path(scratch), ["--target", target], flags)
        except (RefusalError, WrongResultError) as error:
            print(f"FAILED {case.name}: {error}", flush=True)
            return False
    return True


def time_limber(name: str, work: Workload, inputs: tuple[Tensor, ...], target: str) -> list[float]:
    """With regions, and without. It also checks a few copies of the call together."""
    expected = work.module.cpu()(*inputs)
    expected = expected if isinstance(expected, tuple) else (expected,)
    right, times = {str(k): y.numpy() for k, y in enumerate(expected)}, []
    with tempfile.TemporaryDirectory() as folder:
        weights, given, result, model = (Path(folder, f) for f in ("w.npz", "i.npz", "o.npz", "m"))
        np.savez(weights, **{key: x.numpy() for key, x in work.module.state_dict().items()})
        np.savez(given, **{key: x.numpy() for key, x in zip(work.inputs, inputs, strict=True)})
        graph = ROOT / f"graphs/{name}.onnx"
        run_tool("vmcompile", graph, "--params", weights, "--target", target, "-o", model)
        for flags in ([], ["--no-regions"]):
            timing = ["--bench", SECONDS_FOR_EACH, "--json", *flags]
            report = run_tool("vmrun", model, "-i", given, "-o", result, *timing).stdout
            compare(dict(np.load(result)), right)
            times.append(json.loads(report)["median_us"])
        (copies := Path(folder, "copies")).mkdir()
        for k in range(TOGETHER):
            (copies / f"{k}.npz").symlink_to(given)
        run_tool("vmrun", model, "--each", copies, "-o", folder, "--together", TOGETHER)
        for k in range(TOGETHER):
            compare(dict(np.load(Path(folder, f"{k}.npz"))), right)
    return times


def time_to_host(run: Callable[[], Outputs]) -> float:
    """Like Limber's, the time runs from inputs on the host to outputs there."""
    times: list[float] = []
    while len(times) < 6 or sum(times[3:]) < SECONDS_FOR_EACH:
        start = time.perf_counter()
        outputs = run()
        for output in outputs if isinstance(outputs, tuple) else (outputs,):
            output.cpu()
        times.append(time.perf_counter() - start)
    return statistics.median(times[3:]) * 1e6


def captured(module: nn.Module, inputs: tuple[Tensor, ...]) -> Callable[[], Outputs]:
    """The module must have run at this shape."""
    held = [x.cuda() for x in inputs]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs: Outputs = module(*held)

    def replay() -> Outputs:
        for target, source in zip(held, inputs, strict=True):
            target.copy_(source)
        graph.replay()
        return outputs

    return replay


def time_torch(name: str, work: Workload, inputs: tuple[Tensor, ...], device: str) -> list[float]:
    """Eagerly, and replaying a CUDA graph if it can be captured."""
    module = work.module.to(device)
    # The loops make zeros without naming a device. A default device would slow every call.
    with mock.patch.object(torch, "zeros", functools.partial(torch.zeros, device=device)):
        times = [time_to_host(lambda: module(*(x.to(device) for x in inputs)))]
        if device == "cuda" and name not in UNCAPTURABLE:
            times.append(time_to_host(captured(module, inputs)))
    return times


def workload_passes(name: str, target: str) -> bool:
    work = build(name)
    has_batch = any("batch" in axes.values() for axes in work.inputs.values())
    for size in [work.bench, *([LARGE_BATCH] if has_batch else [])]:
        inputs = work.sample(*size)
        label = f"{name}, {size[0]} x {size[1]}"
        try:
            ours = time_limber(name, work, inputs, target)
        except (RefusalError, WrongResultError) as error:
            print(f"| {label} | FAILED: {' '.join(str(error).split())} |", flush=True)
            return False
        theirs = time_torch(name, work, inputs, target)
        cells = [*(f"{us:,.1f}" for us in ours + theirs), "-"][:4]
        print(f"| {label} | {' | '.join(cells)} | {min(theirs) / ours[0]:.2f}x |", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("--target", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--cases-only", action="store_true")
    args = parser.parse_args()
    if args.target == "cuda" and not args.cases_only and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    # Where the toolkit is not installed, cuBLAS is the one that came with PyTorch.
    bundled = {
        str(p.parent) for p in Path(torch.__file__).parents[1].glob("nvidia/*/lib/libcublas.*")
    }
    os.environ["LD_LIBRARY_PATH"] = ":".join(
        filter(None, [os.environ.get("LD_LIBRARY_PATH"), *bundled])
    )

    start = time.perf_counter()
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 8)) as pool:
        results = list(pool.map(lambda c: case_passes(c, args.target), find_cases(ROOT / "cases")))
    print(f"{sum(results)} of {len(results)} cases pass", flush=True)
    if not args.cases_only:
        device = torch.cuda.get_device_name() if args.target == "cuda" else "the CPU"
        print(f"\nMicroseconds on {device}, with PyTorch {torch.__version__}, in float32\n")
        print("| Workload | Limber | Without regions | PyTorch | As a CUDA graph | Speed-up |")
        print("|---|--:|--:|--:|--:|--:|")
        results += [workload_passes(name, args.target) for name in BUILDERS]
    print(f"\nThat took {time.perf_counter() - start:.0f} seconds")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
