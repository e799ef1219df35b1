"""Compiles cases for CUDA and runs them on the double of the driver. As a program, it also runs
them without regions, and has ptxas assemble their kernels, where the CUDA toolkit is installed."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.cases import (
    ROOT,
    TOOLS,
    RefusalError,
    WrongResultError,
    check_case,
    check_runs,
    find_cases,
    run_tool,
)

ARCHITECTURES = ("sm_80", "sm_90")


def use_double(set_variable: Callable[[str, str], None]) -> None:
    set_variable("LD_LIBRARY_PATH", str(TOOLS.parent / "tests/cuda"))
    set_variable("CUDA_VISIBLE_DEVICES", "0")


def check_on_double(case: Path, scratch: Path) -> list[str]:
    """Gives the warnings about kernels that run on the CPU, which recurrent models may not have."""
    warnings = check_case(case, scratch, ["--target", "cuda"])
    on_cpu = [line for line in warnings.splitlines() if "runs on the CPU" in line]
    if on_cpu and (case.parent.name == "recurrent" or case.name == "bert_gru"):
        raise WrongResultError("\n".join(on_cpu))
    return on_cpu


def assemble(executable: Path, may_spill: bool) -> int:
    """Gives the number of modules."""
    folder = executable.with_name("ptx")
    run_tool("vminspect", executable, "--ptx", folder)
    modules = list(folder.iterdir())
    strict = ["--warning-as-error", *([] if may_spill else ["--warn-on-spills"])]
    for module in modules:
        for architecture in ARCHITECTURES:
            command = ["ptxas", *strict, "-arch", architecture, "-o", os.devnull]
            done = subprocess.run([*command, module], capture_output=True, text=True, check=False)
            if done.returncode != 0:
                raise WrongResultError(f"ptxas refuses {module.name}: {done.stderr}")
    return len(modules)


def passes(case: Path, only_assemble: bool) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        executable = Path(scratch, "model.vmexe")
        on_cpu, modules = [], 0
        try:
            if only_assemble:
                run_tool("vmcompile", case / "model.onnx", "--target", "cuda", "-o", executable)
            else:
                on_cpu = check_on_double(case, Path(scratch))
            if executable.exists() and not only_assemble:
                check_runs(case, executable, Path(scratch), "--no-regions")
            if executable.exists() and shutil.which("ptxas"):
                modules = assemble(
                    executable, not only_assemble and case.parent.name != "recurrent"
                )
        except (RefusalError, WrongResultError) as error:
            print(f"FAILED {case}: {error}", flush=True)
            return False
    print(f"{case.name}: {modules} modules assembled, {len(on_cpu)} on the CPU", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, default=[ROOT / "tests/cases"])
    parser.add_argument(
        "--only-assemble", action="store_true", help="for large models; none may spill"
    )
    args = parser.parse_args()
    cases = [case for folder in args.folders for case in find_cases(folder)]
    use_double(os.environ.__setitem__)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda case: passes(case, args.only_assemble), cases))
    print(f"CUDA: {sum(results)} of {len(results)} cases pass")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
