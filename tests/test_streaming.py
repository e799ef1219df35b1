"""State that a session carries, and vmrun's chunks and folders."""

import os
import pty
import subprocess

import limber
import numpy as np
import pytest

from tools.cases import ROOT, TOOLS, RefusalError, compare, run_tool
from tools.cuda_cases import use_double

RUNNING_SUM = """
g (float[batch, time] x, float[batch, 1] total) => (float y, float next) {
  sums = CumSum(x, one)
  y = Add(sums, total)
  added = ReduceSum(x, ones)
  next = Add(total, added)
}"""

# It appends to one state and overwrites another before it can fail.
CACHE = """
g (float[2, n] x, int64[1] at, float[2, past] cache, float[3] marks)
  => (float y, float grown, float marked) {
  grown = Concat<axis=1>(cache, x)
  marked = ScatterElements<reduction="add">(marks, first, unit)
  both = Mul(grown, grown)
  y = Gather<axis=1>(both, at)
}"""


@pytest.fixture(params=["cpu", "cuda"])
def running_sum(request, compile_onnx, monkeypatch):
    use_double(monkeypatch.setenv)
    flags = ["--state", "total=next", "--target", request.param]
    return compile_onnx(RUNNING_SUM, *flags, one=np.int64(1), ones=np.int64([1]))


def test_chunks_join_to_the_whole(running_sum, rng, tmp_path):
    x = rng.random((3, 23), np.float32)
    np.save(tmp_path / "x.npy", x)
    running_sum.run("-i", tmp_path / "x.npy", "--chunk", "x=5", "-o", tmp_path / "y.npy")
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), x.cumsum(1), rtol=1e-5)
    assert "total: float32[batch, 1], from next" in running_sum.inspect()


def test_a_saved_state_continues(running_sum, tmp_path):
    running_sum.run("-i", "x=[[1, 2]]", "--save-state", tmp_path / "s.npz")
    assert running_sum.run("-i", "x=[[4]]", "--load-state", tmp_path / "s.npz").stdout.endswith(
        "[[7]]\n"
    )


def test_overlapping_chunks_are_padded_and_stacked(compile_onnx):
    model = compile_onnx("g (float[3] x) => (float y) { y = Identity(x) }")
    arguments = ["-i", "x=[1, 2, 3, 4, 5]", "--chunk", "x=2", "--overlap", "1"]
    assert (
        model.run(*arguments, "--pad").stdout
        == "y: float32[3, 3]\n[[0, 1, 2],\n [2, 3, 4],\n [4, 5, 0]]\n"
    )
    with pytest.raises(RefusalError, match=r"(?s)in chunk 2: .*--pad"):
        model.run(*arguments)
    model = compile_onnx("g (float[n] x) => (float y) { y = Identity(x) }")
    assert model.run(*arguments, "--pad").stdout.endswith("[1, 2, 3, 4, 5]\n")


@pytest.mark.parametrize(
    "growth",
    [
        "next = Concat<axis=0>(x, seen)",
        "all = Concat<axis=0>(seen, x) \n next = Slice(all, start, end)",
        """next = If(c) <then_branch = a () => (float r) { r = Concat<axis=0>(seen, x) },
                         else_branch = b () => (float s) { s = Identity(seen) }>""",
        """next = Loop(one, , seen) <body = b (int64 i, bool go, float s) => (bool on, float r) {
             on = Identity(go) \n r = Concat<axis=0>(s, x) }>""",
    ],
    ids=["in front", "in a window", "in a branch", "in a loop"],
)
def test_a_state_that_is_added_to_starts_empty(compile_onnx, growth):
    model = compile_onnx(
        f"""g (float[n] x, bool c, int64 one, float[p] seen, float[p] twin)
          => (float y, float next, float other) {{
          {growth} \n y = Identity(next) \n other = Add(twin, seen) }}""",
        *("--state", "seen=next", "--state", "twin=other"),
        start=np.int64([-5]),
        end=np.int64([99]),
    )
    session = limber.Session(limber.load(model.path))
    assert session([1, 2], True, 1).tolist() == [1, 2]
    assert session.get_state()["twin"].shape == (0,)


def test_a_failed_run_leaves_the_state_as_it_was(compile_onnx):
    flags = ["--state", "cache=grown", "--state", "marks=marked"]
    compiled = compile_onnx(CACHE, *flags, first=np.int64([0]), unit=np.float32([1]))
    assert "growing in place along axis 1" in compiled.inspect()
    session = limber.Session(limber.load(compiled.path))
    assert session.get_state() == {}
    assert session([[1, 2], [3, 4]], [1]).tolist() == [[4], [16]]
    with pytest.raises(limber.Error, match="index 9"):
        session([[9], [9]], [9])
    assert session([[5], [6]], [2]).tolist() == [[25], [36]]
    state = session.get_state()
    assert state["cache"].tolist() == [[1, 2, 5], [3, 4, 6]]
    assert state["marks"].tolist() == [2, 0, 0]

    session.reset_state()
    assert session([[7], [8]], [0]).tolist() == [[49], [64]]
    with pytest.raises(limber.Error, match="'marks' must be"):
        session.set_state(state | {"marks": [1]})
    assert session.get_state()["cache"].tolist() == [[7], [8]]
    session.set_state(state)
    assert session([[0], [0]], [1]).tolist() == [[4], [16]]


@pytest.mark.parametrize(("name", "versions"), [("gpt2_with_cache", 1), ("llama_with_cache", 2)])
def test_attention_caches_are_carried_in_place(name, versions, tmp_path):
    case = ROOT / "tests/cases/models" / name
    plain = limber.compile(case / "model.onnx")
    caches = [port.name for port in plain.inputs if len(port.shape) == 4]
    ties = dict(zip(caches, [port.name for port in plain.outputs[1:]], strict=True))
    model = limber.compile(case / "model.onnx", states=ties)
    model.save(tmp_path / "model.vmexe")
    listing = run_tool("vminspect", tmp_path / "model.vmexe", "--bytecode").stdout
    assert listing.count("growing in place along axis 2") == len(ties)
    assert listing.count(" append ") == versions * len(ties)
    assert "broadcast" not in model.outputs[0].description
    session = limber.Session(model)
    for file in sorted(case.glob("*.in.npz")):
        inputs = dict(np.load(file))
        session.set_state({name: inputs.pop(name) for name in caches})
        outputs = session.run(inputs) | {ties[k]: v for k, v in session.get_state().items()}
        compare(outputs, dict(np.load(str(file).replace(".in.", ".out."))))


@pytest.mark.parametrize(
    ("tie", "message"),
    [("x=z", "no output 'z' for a state; it has 'y'"), ("x=y", r"float32\[3\].*int64\[3\]")],
)
def test_a_state_that_cannot_be_is_refused(compile_onnx, tie, message):
    with pytest.raises(RefusalError, match=message):
        compile_onnx("g (float[3] x) => (int64 y) { y = Cast<to=7>(x) }", "--state", tie)


def test_a_folder_has_a_line_for_each_failure(running_sum, tmp_path):
    (tmp_path / "in").mkdir()
    for name, x in {"a": [[1, 2]], "b": [1], "c": [[5]]}.items():
        np.save(tmp_path / "in" / name, x)
    with pytest.raises(RefusalError) as refusal:
        running_sum.run("--each", tmp_path / "in", "-o", tmp_path / "out")
    line, summary = (s for s in str(refusal.value).splitlines() if not s.startswith("note"))
    assert "b.npy: input 'x' must be" in line and summary == "error: 1 of 3 files failed"
    results = {path.name: np.load(path)["y"].tolist() for path in (tmp_path / "out").iterdir()}
    assert results == {"a.npy.npz": [[1, 3]], "c.npy.npz": [[5]]}


def test_a_terminal_sees_progress(running_sum, tmp_path):
    (tmp_path / "in").mkdir()
    os.mkfifo(tmp_path / "in/slow.json")
    screen, terminal = pty.openpty()
    command = [TOOLS / "vmrun", running_sum.path, "--each", tmp_path / "in", "-o", tmp_path / "out"]
    with subprocess.Popen(command, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        while b"] 0 of 1" not in shown:
            shown += os.read(screen, 100)
        (tmp_path / "in/slow.json").write_text("[[1]]")
    os.close(screen)
    assert process.returncode == 0


# As a merged decoder does, it gives `memory` in its first run, and then an empty placeholder.
MERGED = """
g (float[n] x, bool later, float[a] "past.0.self", float[b] "past.1.self", float[m] "past.0.cross")
  => (float y, float "present.0.self", float "present.1.self", float "present.0.cross") {
  "present.0.self" = Concat<axis=0>("past.0.self", x)
  "present.1.self" = Concat<axis=0>(x, "past.1.self")
  y, "present.0.cross" = If(later) <
    then_branch = read () => (float old, float none) {
      old = Identity("past.0.cross")
      none = Constant<value=float[0] {}>() },
    else_branch = write () => (float fresh, float memory) { memory = Neg(x) fresh = Neg(x) }>
}"""


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_patterns_tie_states_and_one_that_is_set_once_is_then_only_read(
    compile_onnx, monkeypatch, tmp_path, target
):
    use_double(monkeypatch.setenv)
    flags = ["--state", "past.*.*=present.*.*", "--set-once", "*.cross", "--target", target]
    model = compile_onnx(MERGED, *flags)
    assert "from present.0.cross, set once" in model.inspect()
    saved = ["--save-state", tmp_path / "s.npz"]
    model.run("-i", "x=[1, 2]", "-i", "later=false", *saved)
    later = ["-i", "x=[3, 4]", "-i", "later=true", "--chunk", "x=1", "--load-state", saved[1]]
    assert model.run(*later, *saved).stdout.endswith("[[-1, -2],\n [-1, -2]]\n")
    assert {name: value.tolist() for name, value in np.load(saved[1]).items()} == {
        "past.0.self": [1, 2, 3, 4],
        "past.1.self": [4, 3, 1, 2],
        "past.0.cross": [-1, -2],
    }


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--state=gone.*=present.*"], r"no input 'gone\.\*'"),
        (["--state=past.*=next.*"], r"no output 'next\.0\.self'"),
        (["--state=past.*=present.0.self"], r"as many '\*'"),
        (["--state=past.*=present.*", "--state=past.*.self=present.*.cross"], "tied to both"),
        (["--state=past.*.self=present.*.self", "--set-once=*.cross"], r"no state '\*\.cross'"),
    ],
)
def test_patterns_that_do_not_fit_are_refused(compile_onnx, flags, message):
    with pytest.raises(RefusalError, match=message):
        compile_onnx(MERGED, *flags)


@pytest.mark.parametrize("size", [3, 50_000])
def test_states_may_swap_share_and_pass_between_sessions_scratch(compile_onnx, size):
    graph = """g (float[n] x, float[n] a, float[n] b, float[n] c)
      => (float y, float p, float q, float r) {
      p = Add(x, b) \n q = Identity(a) \n r = Identity(p) \n y = Add(a, c) }"""
    model = limber.load(compile_onnx(graph, "--state=a=p", "--state=b=q", "--state=c=r").path)
    streams = [[limber.Session(model), 0, 0, 0] for _ in range(3)]
    for step in range(20):
        session, a, b, c = streams[step % 3]
        assert np.array_equal(session(np.full(size, step, "f")), np.full(size, a + c))
        streams[step % 3][1:] = step + b, a, step + b


def test_a_state_counts_towards_the_memory_limit_once_it_outgrows_an_arena(compile_onnx):
    graph = """g (float[n] x, float[m] seen) => (float y, float all) {
      all = Concat<axis=0>(seen, x) \n y = ReduceSum(all) }"""
    model = limber.load(compile_onnx(graph, "--state=seen=all").path)
    session = limber.Session(model, memory_limit=1 << 18)
    assert [session([1])[0] for _ in range(3)] == [1, 2, 3]
    session = limber.Session(model, memory_limit=1 << 21)
    with pytest.raises(limber.Error, match="limit of 2097152 bytes"):
        for _ in range(100):
            session(np.ones(10_000, "f"))
