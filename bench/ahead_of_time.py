"""One C program on the lite runtime with native code, and on the full one with its JIT."""

import argparse
import logging
import statistics
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch

from bench.export import Trial, make_trial
from bench.runners import take_turns
from bench.speed import print_header, print_row
from tools.cases import compare, run_tool

WORKLOADS = [
    "lstm_op",
    "lstm_loop",
    "bilstm_tagger",
    "stacked_lnlstm",
    "rnnt_greedy",
    "seq2seq_greedy",
    "seq2seq_beam",
    "tree_lstm",
    "silero_vad",
]
STARTS = 21


class Program:
    """bench/time_from_c.c, on a trial that is compiled in `scratch`. Its outputs are checked."""

    def __init__(
        self, tool: str, native: object, trial: Trial, scratch: Path, threads: int
    ) -> None:
        self.command = [tool, scratch / "model.vmexe", native, threads]
        self.files: list[object] = [scratch / "outputs"]
        graph = onnx.load(trial.folder / "model.onnx", load_external_data=False).graph
        for k, array in enumerate(trial.inputs[port.name] for port in graph.input):
            array.tofile(scratch / str(k))
            self.files += [" ".join(map(str, array.shape)), scratch / str(k)]
        self.run(0)
        with open(scratch / "outputs", "rb") as file:
            wanted = ((port.name, trial.expected[port.name]) for port in graph.output)
            got = {name: np.fromfile(file, y.dtype, y.size).reshape(y.shape) for name, y in wanted}
        compare(got, trial.expected)

    def run(self, seconds: float) -> list[float]:
        tool, *arguments = self.command
        return list(
            map(float, run_tool(str(tool), *arguments, seconds, *self.files).stdout.split())
        )

    def median_us(self, seconds: float) -> float:
        return statistics.median(self.run(seconds)[1:]) * 1e6

    def start_ms(self) -> float:
        """From before the process is made to its first answer."""
        start = time.monotonic()
        return (self.run(0)[0] - start) * 1e3


def find_trial(name: str) -> Trial:
    if (folder := Path(name)).is_dir():
        inputs, expected = (dict(np.load(folder / f"0.{side}.npz")) for side in ("in", "out"))
        return Trial(folder, inputs, expected)
    trial = make_trial(name)
    assert trial
    return trial


def race(name: str, cpu: str, threads: int, scratch: Path) -> None:
    trial, native = find_trial(name), scratch / "model.so"
    flags = ["-o", scratch / "model.vmexe", "--native", native, "--cpu", cpu]
    run_tool("vmcompile", trial.folder / "model.onnx", *flags)
    jit = Program("time_full", "", trial, scratch, threads)
    lite = Program("time_lite", native, trial, scratch, threads)
    times = take_turns({"jit": jit.median_us, "lite": lite.median_us}, pause=0)
    starts = [(jit.start_ms(), lite.start_ms()) for _ in range(STARTS)]
    print_row(
        trial.folder.name,
        *times.values(),
        f"{times['lite'] / times['jit']:.2f}",
        *map(statistics.median, zip(*starts, strict=True)),
        native.stat().st_size // 1000,
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench-lite", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        default=WORKLOADS,
        help="workloads, or folders with model.onnx, 0.in.npz and 0.out.npz",
    )
    parser.add_argument("--cpu", default="host", help="as for vmcompile")
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_grad_enabled(False)
    print_header(
        "Model", "JIT, us", "Lite, us", "Ratio", "JIT's start, ms", "Lite's start, ms", "Code, KB"
    )
    for name in args.names:
        with tempfile.TemporaryDirectory() as scratch:
            race(name, args.cpu, args.threads, Path(scratch))


if __name__ == "__main__":
    main()
