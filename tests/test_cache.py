"""The cache of executables and kernels, through limber.compile."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import limber
import numpy as np
import onnx
import onnx.parser
import pytest
from limber import _compile


def save(path, weight, size=256, **how):
    """A model that multiplies by `weight`, and draws a warning from the compiler."""
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        scale (float[n, 1] x) => (float[] y) { flat = Squeeze(x) y = Mul(flat, w) }""")
    weights = np.linspace(weight, 0, size, dtype=np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, path, **how)
    return path


def weight_of(model, **options):
    with pytest.warns(UserWarning, match="has no axes"):
        executable = limber.compile(model, **options)
    return executable(*[[[1]]] * len(executable.inputs))[0]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LIMBER_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compilations(monkeypatch):
    calls, run_compiler = [], _compile.run_compiler
    monkeypatch.setattr(_compile, "run_compiler", lambda *a: calls.append(a) or run_compiler(*a))
    return calls


@pytest.fixture
def model(tmp_path):
    return save(tmp_path / "model.onnx", 2)


def files_in(folder):
    return {path: path.stat().st_ino for path in folder.rglob("*") if path.is_file()}


def test_a_second_start_compiles_nothing(cache, compilations, model):
    assert weight_of(model) == 2
    files = files_in(cache)
    assert {path.suffix for path in files} == {".json", ".kernel", ".vmexe"}
    copy = shutil.copy(model, model.with_name("copy"))
    assert [weight_of(same) for same in (model, copy, model.read_bytes())] == [2, 2, 2]
    assert len(compilations) == 1
    assert files_in(cache) == files
    assert cache.stat().st_mode & 0o77 == (cache / "executables").stat().st_mode & 0o77 == 0


def test_a_path_may_be_spelled_in_bytes(cache, tmp_path):
    (tmp_path / "models").mkdir()
    save(tmp_path / "models/m.onnx", 2)
    (entry,) = os.scandir(os.fsencode(tmp_path / "models"))
    assert weight_of(entry) == 2


def test_contents_count_and_times_do_not(cache, compilations, tmp_path):
    for weight in 2, 3, 2:
        (tmp_path / "weights").unlink(missing_ok=True)
        inner = save(tmp_path / "inner.onnx", weight)
        outer = save(
            tmp_path / "outer.onnx", weight, save_as_external_data=True, location="weights"
        )
        for path in inner, outer, tmp_path / "weights":
            os.utime(path, (0, 0))
        assert weight_of(inner) == weight_of(outer) == weight
    assert len(compilations) == 4
    (tmp_path / "weights").unlink()
    with pytest.raises(limber.Error, match="is missing"):
        limber.compile(outer)


def test_a_relay_program_cites_its_own_file(cache, compilations, tmp_path):
    for name in "a.relay", "a.relay", "b.relay":
        (tmp_path / name).write_text(
            "def @main(%x: Tensor[(?), int32], %y: Tensor[(?), int32]) { %x + %y }"
        )
        with pytest.raises(limber.Error, match=name):
            limber.compile(tmp_path / name)([1, 2], [1, 2, 3])
    assert len(compilations) == 2


def test_options_and_the_release_count(cache, compilations, model, monkeypatch):
    for x in 5, 6, 5:
        assert limber.compile(model, constants={"x": [[x]]})()[0] == 2 * x
    assert limber.compile(model, dims={"n": 1}).inputs[0].shape == (1, 1)
    assert len(compilations) == 3
    monkeypatch.setattr(_compile, "__version__", "another")
    limber.compile(model, dims={"n": 1})
    assert len(compilations) == 4


def test_builds_of_one_size_and_time_are_told_apart(tmp_path, monkeypatch):
    notes = subprocess.check_output(["readelf", "--notes", _compile.COMPILER], text=True)
    build_id = bytes.fromhex(notes.partition("Build ID:")[2].split()[0])
    with _compile.COMPILER.open("rb") as file:
        start = file.read(1 << 20)
    monkeypatch.setattr(_compile, "COMPILER", tmp_path / "vmcompile")
    builds = []
    for content in start, start.replace(build_id, build_id[::-1]):
        _compile.COMPILER.write_bytes(content)
        os.utime(_compile.COMPILER, (1, 1))
        builds.append(_compile.this_build())
    assert builds[0] != builds[1]


@pytest.mark.parametrize("is_external", [False, True])
def test_a_model_that_changes_while_it_compiles_is_not_kept(
    cache, tmp_path, monkeypatch, is_external
):
    def write(weight):
        (tmp_path / "weights").unlink(missing_ok=True)
        return save(
            tmp_path / "m.onnx", weight, save_as_external_data=is_external, location="weights"
        )

    run_compiler = _compile.run_compiler
    with monkeypatch.context() as patch:
        patch.setattr(_compile, "run_compiler", lambda *a: (run_compiler(*a), write(3))[0])
        assert weight_of(write(2)) == 2
    assert not list(cache.rglob("*.vmexe"))


@pytest.mark.parametrize("link", ["current", "current/weights"])
def test_a_link_that_moves_while_it_compiles_leaves_no_stale_weights(
    cache, tmp_path, monkeypatch, link
):
    for weight in 2, 3:
        (folder := tmp_path / str(weight)).mkdir()
        save(folder / "m.onnx", weight, save_as_external_data=True, location="weights")
        (folder / "weights").rename(tmp_path / f"2/blob{weight}")
    (tmp_path / "2/weights").symlink_to("blob2")
    (tmp_path / "3/weights").write_bytes((tmp_path / "2/blob3").read_bytes())
    (tmp_path / "current").symlink_to("2")
    run_compiler = _compile.run_compiler

    def compile_and_move(*arguments):
        reports = run_compiler(*arguments)
        (tmp_path / link).unlink()
        (tmp_path / link).symlink_to("3" if link == "current" else "blob3")
        return reports

    with monkeypatch.context() as patch:
        patch.setattr(_compile, "run_compiler", compile_and_move)
        assert weight_of(tmp_path / "current/m.onnx") == 2
    assert weight_of(tmp_path / "current/m.onnx") == 3


@pytest.mark.parametrize("suffix", [".json", ".kernel", ".vmexe"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[:-5] + bytes([content[-5] ^ 1]) + content[-4:],
        lambda content: b"[[7], null, null]",
    ],
    ids=["empty", "cut", "flipped", "other"],
)
def test_damage_is_repaired(cache, model, suffix, damage):
    weight_of(model)
    contents = {path: path.read_bytes() for path in cache.rglob(f"*{suffix}")}
    for path, content in contents.items():
        path.unlink()
        path.write_bytes(damage(content))
    assert weight_of(model) == 2
    assert {path: path.read_bytes() for path in contents} == contents


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_an_entry_that_is_no_file_is_passed_over(cache, model, make):
    weight_of(model)
    for suffix in ".kernel", ".vmexe", ".json":
        for path in list(cache.rglob(f"*{suffix}")):
            path.unlink()
            make(path)
        assert weight_of(model) == 2


def test_a_cache_that_cannot_be_written_is_still_read(cache, model, tmp_path):
    weight_of(model)
    files, other = files_in(cache), save(tmp_path / "other.onnx", 3)
    # Permissions would not stop root.
    program = """
import limber, sys
from limber import _compile
def refuse(*arguments, **named): raise OSError(30, "Read-only file system")
def audit(event, arguments):
    if event in ("os.utime", "os.rename", "os.remove") and sys.argv[1] in str(arguments[0]):
        refuse()
sys.addaudithook(audit)
limber.Executable.save = refuse
print(limber.compile(sys.argv[3])([[1]])[0])
_compile.run_compiler = None
print(limber.compile(sys.argv[2])([[1]])[0])"""
    assert run_python(program, cache, model, other) == "3.0\n2.0\n"
    assert files_in(cache) == files


def run_python(program, *arguments):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-W", "ignore", "-c", program, *arguments]
    return subprocess.check_output(command, env=environment, text=True)


def test_processes_share_a_cache(cache, compilations, model):
    program = "import limber, sys; print(limber.compile(sys.argv[1])([[1]])[0])"
    with ThreadPoolExecutor(3) as threads:
        assert set(threads.map(lambda _: run_python(program, model), range(3))) == {"2.0\n"}
    assert sorted(path.suffix for path in (cache / "executables").iterdir()) == [".json", ".vmexe"]
    assert weight_of(model) == 2
    assert not compilations


def test_what_has_gone_unused_for_longest_makes_room(cache, compilations, tmp_path, monkeypatch):
    monkeypatch.setenv("LIMBER_CACHE_MB", "1")
    models = [save(tmp_path / f"{k}.onnx", k, 100_000) for k in range(3)]
    huge = save(tmp_path / "huge.onnx", 3, 300_000)
    for path in models[0], models[1], models[0], models[2], huge, models[0], models[2]:
        weight_of(path)
    assert len(compilations) == 4
    assert sum(path.stat().st_size for path in (cache / "executables").iterdir()) <= 1 << 20
    monkeypatch.setenv("LIMBER_CACHE_MB", "1GB")
    with pytest.raises(limber.Error, match="LIMBER_CACHE_MB must be a whole number"):
        limber.compile(huge)


@pytest.mark.parametrize(
    "switch_off",
    [
        lambda cache, setenv: setenv("LIMBER_CACHE_DIR", ""),
        lambda cache, setenv: setenv("LIMBER_CACHE_MB", "0"),
        lambda cache, setenv: setenv(
            "LIMBER_CACHE_DIR", str(next(cache.glob("*.kernel")) / "below")
        ),
        lambda cache, setenv: cache.chmod(0o777),
        lambda cache, setenv: (cache / "executables").chmod(0o755),
    ],
    ids=["no folder", "no room", "impossible folder", "others may write", "others may read"],
)
def test_the_cache_can_be_off(cache, compilations, model, monkeypatch, switch_off):
    weight_of(model)
    files = files_in(cache)
    switch_off(cache, monkeypatch.setenv)
    assert weight_of(model) == 2
    assert len(compilations) == 2
    assert files_in(cache) == files
