"""Seeds the libFuzzer targets and runs them. Corpora and findings are kept in the build folder."""

import argparse
import contextlib
import hashlib
import io
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx

from tools.cases import ROOT, RefusalError, run_tool

MAX_BYTES = 24_000


def onnx_seeds() -> Iterator[bytes]:
    node_tests = Path(onnx.__file__).parent / "backend/test/data/node"
    for path in [*node_tests.glob("*/model.onnx"), *ROOT.glob("tests/cases/*/*/model.onnx")]:
        yield path.read_bytes()


def relay_seeds() -> Iterator[bytes]:
    for path in [*ROOT.glob("examples/relay/*.relay"), *ROOT.glob("tests/cases/*/*/*.relay")]:
        yield path.read_bytes()
    for path in (ROOT / "docs/relay.md", ROOT / "tests/test_relay.py"):
        for _, text in re.findall(r'("""|```)(.*?)\1', path.read_text(), re.S):
            yield text.encode()
    operators = run_tool("vmcompile", "--list-ops").stdout.split("## Relay")[1]
    header = "def @main(%x: Tensor[(?, 4, 3), float32], %i: Tensor[(2), int64])"
    for operator in operators.strip().split(", "):
        for operands in ("%x, axis=1", "%x, %x", "%x, %i, axis=[0]"):
            yield f"{header} {{ {operator}({operands}) }}".encode()


def executable_seeds() -> Iterator[bytes]:
    yield from (path.read_bytes() for path in ROOT.glob("tests/formats/*/*/*.vmexe"))
    sources = [("model.onnx", seed) for seed in onnx_seeds()][::4]
    sources += [("model.relay", seed) for seed in relay_seeds()]
    with tempfile.TemporaryDirectory() as folder:
        for name, source in sources:
            Path(folder, name).write_bytes(source)
            with contextlib.suppress(RefusalError):
                run_tool("vmcompile", Path(folder, name))
                yield Path(folder, "model.vmexe").read_bytes()


def array_seeds() -> Iterator[bytes]:
    for dtype in ("?", "i1", ">i4", "<u8", "f2", ">f8"):
        array = np.arange(6).reshape(2, 3).astype(dtype)
        files = [io.BytesIO() for _ in range(4)]
        np.lib.format.write_array(files[0], array, (1, 0))
        np.lib.format.write_array(files[1], array.T, (3, 0))
        np.savez(files[2], a=array, b=array[0, 0])
        np.savez_compressed(files[3], a=array)
        yield from (file.getvalue() for file in files)
    header = json.dumps({"w": {"dtype": "BF16", "shape": [2, 2], "data_offsets": [0, 8]}}).encode()
    yield len(header).to_bytes(8, "little") + header + bytes(8)
    yield from (
        b'[[1, 2.5], ["nan", -3e4]]',
        b'{"Fork": [{"Leaf": [1]}, [{"Leaf": [2]}]]}',
        b"null",
    )


SEEDS: dict[str, Callable[[], Iterator[bytes]]] = {
    "executable": executable_seeds,
    "onnx": onnx_seeds,
    "relay": relay_seeds,
    "arrays": array_seeds,
}


def fuzz(target: str, build: Path, seconds: int) -> bool:
    folder = build / "fuzz" / target
    corpus = folder / "corpus"
    if not corpus.exists():
        corpus.mkdir(parents=True)
        for seed in SEEDS[target]():
            if len(seed) <= MAX_BYTES:
                (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    limits = [f"-max_total_time={seconds}", f"-max_len={MAX_BYTES}", "-timeout=25"]
    command = [str(build / "bin" / f"fuzz_{target}"), f"-artifact_prefix={folder}/", *limits]
    with (folder / "log").open("w") as log:
        done = subprocess.run([*command, corpus], stderr=log, check=False)
    last_line = (folder / "log").read_text(errors="replace").splitlines()[-1]
    print(f"{target}: {f'FAILED, see {folder}/log' if done.returncode else last_line}", flush=True)
    return done.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"some of {', '.join(SEEDS)} (default: all)")
    parser.add_argument("--seconds", type=int, default=1200, help="for each target")
    parser.add_argument("--build", type=Path, default=ROOT / "build-asan")
    args = parser.parse_args()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = pool.map(lambda name: fuzz(name, args.build, args.seconds), args.targets or SEEDS)
        return 0 if all(list(results)) else 1


if __name__ == "__main__":
    sys.exit(main())
