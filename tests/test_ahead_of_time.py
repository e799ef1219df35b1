"""Native code from vmcompile, on the lite runtime and on the full one."""

import ctypes
import os
import platform
import re
import shutil
import subprocess
import sys
from ctypes import byref, c_char_p, c_size_t, c_void_p
from functools import partial
from pathlib import Path

import limber
import numpy as np
import pytest

from tools.cases import ROOT, TOOLS, RefusalError, compare, run_tool

CASES = ROOT / "tests/cases"
FORMATS = ROOT / "tests/formats/2"
# From the build that has the Python package, which is never sanitized.
LIBRARIES = Path(limber.__file__).parents[2] / "bindings"
SCALE = "g (float[n] x) => (float[n] y) { y = Mul(x, gain) }"

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 CPU")


def add_native(executable, native, *flags):
    run_tool("vmcompile", executable, "--native", native, *flags)
    return native


def check(case, tool, executable, native):
    result = native.with_suffix(".npz")
    run_tool(tool, executable, "--native", native, "-i", case / "0.in.npz", "-o", result)
    compare(dict(np.load(result)), dict(np.load(case / "0.out.npz")))


@pytest.fixture
def pair(compile_onnx, tmp_path):
    native = tmp_path / "model.so"
    return compile_onnx(SCALE, "--native", native, gain=np.float32(2)).path, native


def run_pair(executable, native):
    return run_tool("vmrun-lite", executable, "--native", native, "-i", "[1, 2]").stdout


@pytest.mark.parametrize("name", ["bilstm_tagger", "rnnt_greedy", "seq2seq_beam", "tree_lstm"])
def test_both_runtimes_run_the_pair_and_compile_nothing(name, tmp_path, monkeypatch):
    case, executable, native = CASES / "recurrent" / name, tmp_path / "m.vmexe", tmp_path / "m.so"
    run_tool("vmcompile", case / "model.onnx", "-o", executable, "--native", native)
    monkeypatch.setenv("LIMBER_CACHE_DIR", str(tmp_path / "cache"))
    for tool in "vmrun-lite", "vmrun":
        check(case, tool, executable, native)
    assert not list(tmp_path.glob("cache/*"))


@pytest.mark.parametrize("name", ["attention", "convolution", "functions", "weights_int4"])
def test_an_old_executable_gets_native_code(name, tmp_path):
    executable = FORMATS / name / "model.vmexe"
    check(FORMATS / name, "vmrun-lite", executable, add_native(executable, tmp_path / "m.so"))


def test_the_executable_is_the_same_without_native_code(pair, tmp_path):
    run_tool("vmcompile", tmp_path / "model.onnx", "-o", tmp_path / "plain.vmexe")
    assert (tmp_path / "plain.vmexe").read_bytes() == pair[0].read_bytes()


def test_native_code_is_loaded_only_when_it_is_named(pair):
    with pytest.raises(RefusalError, match=r"model\.vmexe' needs its native code"):
        run_tool("vmrun-lite", pair[0], "-i", "[1, 2]")


def test_the_pair_may_be_stripped_and_renamed(pair, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subprocess.run(["strip", pair[1], "-o", "libm.so.6"], check=True)
    assert run_pair(shutil.copy(pair[0], "other.vmexe"), "libm.so.6").endswith("[2, 4]\n")


@pytest.mark.parametrize("name", ["$LIB.so", "${PLATFORM}.so"])
def test_a_path_that_the_loader_would_expand_is_refused(name, pair, tmp_path):
    with pytest.raises(RefusalError, match=r"cannot be loaded from a path with \$"):
        run_pair(pair[0], pair[1].rename(tmp_path / name))


def test_code_for_another_file_is_refused(pair, compile_onnx):
    other = compile_onnx(SCALE, gain=np.float32(3)).path
    with pytest.raises(RefusalError, match=r"model\.so' was made for another executable .*\.vmexe"):
        run_pair(other, pair[1])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (partial(re.sub, rb"\d(\.\d+\.\d+\+\w{32})", rb"x\1"), r"another release .* for x\."),
        (partial(re.sub, rb"x86_64\n|aarch64\n", lambda m: b"z" + m[0][1:]), "another CPU.* for z"),
        (lambda code: code.replace(b"Limber\0", b"Timber\0"), "is not native code"),
        (lambda code: b"", "is not native code"),
        (lambda code: code[:100], "is cut short"),
        (lambda code: code[:2000], "is cut short"),
    ],
    ids=["release", "architecture", "no-note", "empty", "no-segments", "no-code"],
)
def test_other_libraries_are_refused(pair, damage, message):
    pair[1].write_bytes(damage(pair[1].read_bytes()))
    with pytest.raises(RefusalError, match=message):
        run_pair(*pair)


def test_the_release_covers_the_headers_that_shape_generated_code():
    patterns = re.search(r"LIMBER_GENERATOR_HASH([^)]*)", (ROOT / "CMakeLists.txt").read_text())[1]
    stamped = {file for pattern in patterns.split() for file in ROOT.glob(pattern)}
    generator = [*ROOT.glob("kernels/codegen/*"), *ROOT.glob("kernels/cpu/llvm/*")]
    sources = "".join(file.read_text() for file in generator)
    headers = re.findall(r'#include "(ir/core/\w+\.h|kernels/cpu/\w+\.h)"', sources)
    assert headers and {ROOT / header for header in headers} <= stamped


@on_x86
@pytest.mark.parametrize(("cpu", "feature"), [("avx2", "avx2"), ("avx512", "avx512bw")])
def test_named_cpus_need_their_features(cpu, feature, tmp_path, monkeypatch):
    case = FORMATS / "bilstm_tagger"
    native = add_native(case / "model.vmexe", tmp_path / "m.so", "--cpu", cpu)
    listing = subprocess.check_output(["objdump", "-d", native], text=True)
    assert ("%ymm" in listing or "%zmm" in listing) and ("%zmm" in listing) == (cpu == "avx512")
    if feature in Path("/proc/cpuinfo").read_text().split():
        check(case, "vmrun-lite", case / "model.vmexe", native)
    monkeypatch.setenv("GLIBC_TUNABLES", f"glibc.cpu.hwcaps=-{feature.upper()}")
    with pytest.raises(RefusalError, match=f"another CPU: this one lacks .*{feature}"):
        check(case, "vmrun-lite", case / "model.vmexe", native)


@on_x86
def test_code_for_neon_is_made_here_but_not_run(pair):
    add_native(*pair, "--cpu", "neon", "--linker", "mold")
    with pytest.raises(RefusalError, match="another CPU: it is for aarch64, and this one is x86"):
        run_pair(*pair)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model.onnx --cpu avx2", "--cpu requires --native"),
        ("model.onnx --native n.so --cpu vax", "vax not in"),
        ("model.onnx --native n.so --target cuda", "only for the target cpu"),
        ("model.onnx --native ./model.onnx", "would replace './model.onnx'"),
        ("model.onnx --native new.vmexe -o new.vmexe", "would replace 'new.vmexe'"),
        ("model.onnx --native n.so -o /dev/null", "needs the executable in a file"),
        ("model.vmexe --native n.so --dim n=1", "is compiled already"),
        ("model.vmexe --native n.so --linker ./absent", "cannot find the linker './absent'"),
        ("model.vmexe --native n.so --linker false", "false' failed"),
        ("cuda.vmexe --native n.so", "is for CUDA"),
    ],
)
def test_vmcompile_refuses(arguments, message, pair, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(FORMATS / "kernels_cuda/model.vmexe", "cuda.vmexe")
    with pytest.raises(RefusalError, match=message):
        run_tool("vmcompile", *arguments.split())
    assert not os.path.exists("n.so")


def test_native_code_needs_a_name(pair, tmp_path):
    with pytest.raises(RefusalError, match="--native: needs a file"):
        add_native(tmp_path / "model.onnx", "")


def test_native_code_does_not_replace_weights(pair, tmp_path):
    weights = tmp_path / "weights.npz"
    np.savez(weights, x=np.float32([1, 2]))
    with pytest.raises(RefusalError, match=r"weights\.npz', which is not a library"):
        add_native(tmp_path / "model.onnx", weights, "--params", weights)
    assert np.load(weights)["x"].tolist() == [1, 2]


@pytest.mark.parametrize("library", ["liblimber_lite.so", "liblimber.so"])
def test_the_c_api_loads_a_new_pair_where_an_old_one_is_in_use(library, compile_onnx, tmp_path):
    api = ctypes.CDLL(str(LIBRARIES / library))
    api.limber_executable_load_native.restype = c_void_p
    api.limber_port_name.restype = c_char_p
    native, models = tmp_path / "model.so", {}
    for op in "Tanh", "Exp":
        path = compile_onnx(f"g (float[n] x) => (float[n] {op}) {{ {op} = {op}(x) }}").path
        model = models[op] = c_void_p()
        add_native(path, native)
        assert not api.limber_executable_load_native(bytes(path), bytes(native), byref(model))
    for op, model in models.items():
        assert api.limber_port_name(model, 1, c_size_t(0)) == op.encode()
        api.limber_executable_free(model)
    assert str(native) not in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize("library", ["liblimber_lite.so", "liblimber.so"])
def test_closing_a_runtime_leaves_the_code_of_its_threads(library):
    script = """import _ctypes, sys
_ctypes.dlclose(_ctypes.dlopen(sys.argv[1]))
print(open("/proc/self/maps").read())"""
    command = [sys.executable, "-c", script, LIBRARIES / library]
    assert library in subprocess.check_output(command, text=True)


def test_the_example_in_c_runs_on_the_lite_runtime(tmp_path):
    executable, native = tmp_path / "dates.vmexe", tmp_path / "dates.so"
    run_tool("vmcompile", ROOT / "examples/dates/dates.onnx", "-o", executable, "--native", native)
    assert run_tool("dates_lite", executable, "jul 4 1976", native).stdout.endswith("1976-07-04\n")


def test_the_lite_runtime_is_small_and_has_no_compiler(tmp_path):
    library = LIBRARIES / "liblimber_lite.so"
    subprocess.run(["strip", library, "-o", tmp_path / "stripped"], check=True)
    assert (tmp_path / "stripped").stat().st_size < 2_000_000
    for file in library, TOOLS / "vmrun-lite":
        symbols = subprocess.check_output(["nm", "--demangle", file], text=True)
        assert "limber::Session::Run" in symbols
        assert not re.findall(r"\b(?:llvm|protobuf|dnnl)::", symbols)
