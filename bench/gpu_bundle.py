"""Makes build/limber-gpu.tar.gz: the tools, the cases, and the workloads without their weights."""

import re
import shutil
import subprocess
import tarfile
import tempfile
import warnings
from pathlib import Path

import torch

from bench import gpu
from bench.workloads import BUILDERS
from tools.cases import ROOT, TOOLS

MAX_BYTES = 50_000_000
GLIBC = r"ld-linux.*|lib(c|m|dl|rt|pthread)\.so\..*"

RUN = """#!/bin/sh
cd "$(dirname "$0")" && LIMBER_BIN=$PWD/bin exec "${PYTHON:-python3}" -m bench.gpu "$@"
"""

# The machine's own C library is used unless it is too old, since the driver was installed for that.
TOOL = """#!/bin/sh
root=$(dirname "$0")/..
tool=$root/lib/$(basename "$0")
LD_LIBRARY_PATH=$root/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export LD_LIBRARY_PATH
if "$tool" --version >/dev/null 2>&1; then exec "$tool" "$@"; fi
exec "$root/glibc/ld-linux-x86-64.so.2" --library-path "$root/glibc:$LD_LIBRARY_PATH" "$tool" "$@"
"""


def write_script(path: Path, text: str) -> None:
    path.write_text(text)
    path.chmod(0o755)


def add_tool(name: str, bundle: Path) -> None:
    subprocess.run(["strip", "-o", bundle / "lib" / name, TOOLS / name], check=True)
    write_script(bundle / "bin" / name, TOOL)
    listing = subprocess.check_output(["ldd", TOOLS / name], text=True)
    libraries = [Path(path) for path in re.findall(r"(/\S+) \(0x", listing)]
    system = next(path.parent for path in libraries if path.name == "libc.so.6")
    libraries += [system / stub for stub in ("libdl.so.2", "libpthread.so.0", "librt.so.1")]
    for library in libraries:
        shutil.copy(library, bundle / ("glibc" if re.fullmatch(GLIBC, library.name) else "lib"))


def add_graph(name: str, bundle: Path) -> None:
    """The weights become inputs, under their names in the module."""
    work = gpu.build(name)
    torch.onnx.export(
        torch.jit.script(work.module) if work.scripted else work.module,
        work.sample(*work.checks[1]),
        bundle / f"graphs/{name}.onnx",
        dynamo=False,
        export_params=False,
        do_constant_folding=False,
        opset_version=17,
        input_names=list(work.inputs),
        output_names=work.outputs,
        dynamic_axes=work.inputs,
    )


def main() -> None:
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    archive = ROOT / "build/limber-gpu.tar.gz"
    with tempfile.TemporaryDirectory() as folder:
        bundle = Path(folder)
        for part in ("bench", "bin", "glibc", "graphs", "lib", "tools"):
            (bundle / part).mkdir()
        write_script(bundle / "run", RUN)
        for file in ("bench/gpu.py", "bench/workloads.py", "tools/cases.py"):
            shutil.copy(ROOT / file, bundle / file)
            (bundle / file).with_name("__init__.py").touch()
        shutil.copytree(ROOT / "tests/cases", bundle / "cases")
        for tool in ("vmcompile", "vmrun"):
            add_tool(tool, bundle)
        for name in BUILDERS:
            add_graph(name, bundle)
        bundle.chmod(0o755)
        with tarfile.open(archive, "w:gz") as tar:
            tar.add(bundle, "limber-gpu")
    print(f"{archive}: {archive.stat().st_size / 1e6:.1f} MB")
    if archive.stat().st_size > MAX_BYTES:
        raise SystemExit(f"that is over {MAX_BYTES / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
