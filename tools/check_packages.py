"""Runs the example from each way of installing Limber, outside the checkout."""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from shutil import copytree

from tools.cases import ROOT, WrongResultError

TEXT, DATE = "3rd of March 2021", "2021-03-03"

EXAMPLE = f"""
import limber
model = limber.compile("examples/dates/dates.onnx")
print(bytes(model(list({TEXT.encode()!r})).tolist()).decode())
"""

C_PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(Dates)
set(CMAKE_DISABLE_FIND_PACKAGE_absl ON)
find_package(Limber 0.1 REQUIRED)
add_executable(dates_c ../examples/dates/dates.c)
target_link_libraries(dates_c PRIVATE Limber::c)
add_executable(dates_lite ../examples/dates/dates.c)
target_link_libraries(dates_lite PRIVATE Limber::lite_c)
"""

# It compiles and runs the example while another LLVM and the full protobuf are in the process.
CROWDED = r"""
#include <dlfcn.h>
#include "limber/compiler.h"
#define main RunExample
#include "examples/dates/dates.cc"
#undef main
int main(int argc, char** argv) {
  for (const char* library : {"libLLVM-19.so", "libprotobuf.so"})
    if (!dlopen(library, RTLD_NOW | RTLD_GLOBAL)) return 2;
  return limber::Compile("examples/dates/dates.onnx", argv[1]).ok() ? RunExample(argc, argv) : 3;
}
"""


def run(*command: object, **variables: object) -> str:
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    environment |= {key: str(value) for key, value in variables.items()}
    done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True)
    if done.returncode != 0:
        raise WrongResultError(
            f"{command} ended with {done.returncode}:\n{done.stdout}{done.stderr}"
        )
    return done.stdout


def expect_date(what: str, printed: str) -> None:
    if not printed.endswith(f"{DATE}\n"):
        raise WrongResultError(f"{what} printed {printed!r}")
    print(f"ok: {what}", flush=True)


def check_vmrun(what: str, tool: Path, *flags: str) -> None:
    printed = run(tool, "dates.vmexe", "-i", list(TEXT.encode()), *flags)
    codes = printed.splitlines()[-1].strip("[]").split(",")
    expect_date(what, bytes(map(int, codes)).decode() + "\n")


def check_tools(what: str, folder: Path) -> None:
    native = ["--native", "dates.so"]
    run(folder / "vmcompile", "examples/dates/dates.onnx", "-o", "dates.vmexe", *native)
    run(folder / "vminspect", "dates.vmexe")
    check_vmrun(what, folder / "vmrun")
    check_vmrun(f"{what}, with native code", folder / "vmrun", *native)


def check_deb() -> None:
    run("cpack", "--config", ROOT / "build/CPackConfig.cmake", "-B", "deb")
    package = next(Path("deb").glob("*.deb"))
    run("apt-get", "install", "--simulate", package.resolve())
    run("dpkg-deb", "--extract", package, "root")
    prefix = Path("root/usr").resolve()
    check_tools("the tools of the .deb", prefix / "bin")
    check_vmrun("vmrun-lite", prefix / "bin/vmrun-lite", "--native", "dates.so")

    Path("c").mkdir()
    Path("c/CMakeLists.txt").write_text(C_PROJECT)
    for project, program in (("examples", "dates"), ("c", "dates_c")):
        run("cmake", "-S", project, "-B", f"{project}-build", f"-DCMAKE_PREFIX_PATH={prefix}")
        run("cmake", "--build", f"{project}-build")
        expect_date(
            f"find_package, {program}", run(f"{project}-build/{program}", "dates.vmexe", TEXT)
        )
    expect_date("find_package, lite", run("c-build/dates_lite", "dates.vmexe", TEXT, "dates.so"))

    libraries = next(prefix.rglob("liblimber.so")).parent
    Path("crowded.cc").write_text(CROWDED)
    for module, compiler, native in (
        ("limber-c", ["cc", "examples/dates/dates.c"], []),
        ("limber-lite-c", ["cc", "examples/dates/dates.c"], ["dates.so"]),
        ("limber-lite", ["c++", "-std=c++20", "examples/dates/dates.cc"], ["dates.so"]),
        ("limber-compiler", ["c++", "-std=c++20", "crowded.cc"], []),
    ):
        flags = run(
            "pkg-config", "--cflags", "--libs", module, PKG_CONFIG_PATH=libraries / "pkgconfig"
        )
        run(*compiler, "-o", module, *shlex.split(flags))
        expect_date(
            f"pkg-config {module}",
            run(f"./{module}", "dates.vmexe", TEXT, *native, LD_LIBRARY_PATH=libraries),
        )

    for library in libraries.glob("*.so"):
        symbols = run("nm", "--dynamic", "--defined-only", "--demangle", "-j", library).splitlines()
        if len(symbols) > 80 or not all(symbol.startswith("limber") for symbol in symbols):
            raise WrongResultError(f"{library.name} exports more than its API: {symbols}")


def install(folder: str, requirement: object) -> Path:
    run(sys.executable, "-m", "venv", folder)
    run(f"{folder}/bin/pip", "install", requirement, CC="clang-19", CXX="clang++-19")
    expect_date(f"Python, from {folder}", run(f"{folder}/bin/python", "-c", EXAMPLE))
    check_tools(f"the tools, from {folder}", Path(folder, "bin"))
    return Path(folder)


def check_python() -> None:
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, CC="clang-19", CXX="clang++-19")
    environment = install("the-wheel", next(Path().glob("*.whl")))
    # This Python has PyTorch, ONNX and ONNX Runtime.
    packages = next(environment.glob("lib/*/site-packages")).resolve()
    Path("beside").mkdir()
    Path("beside/limber").symlink_to(packages / "limber")
    others = "import torch, onnx, onnxruntime"
    for code in (f"{others}\n{EXAMPLE}", f"import limber\n{others}\n{EXAMPLE}"):
        expect_date(
            code.split("\n")[0] + " first", run(sys.executable, "-c", code, PYTHONPATH="beside")
        )
    install("git", f"git+file://{ROOT.resolve()}")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        copytree(ROOT / "examples", "examples")
        check_deb()
        check_python()


if __name__ == "__main__":
    main()
