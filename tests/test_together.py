"""Many calls at once: vmrun --together, limber.run_together and limber.Batcher."""

import asyncio
import concurrent.futures
import gc
import os
import signal
import subprocess
import sys
import threading

import limber
import numpy as np
import pytest

from tools.cases import RefusalError

WIDTH = 128
RNN = f"""
g (int64[n] ids, int64 extra, float[1, {WIDTH}] h) => (float y, float next) {{
  length = Size(ids)
  steps = Add(length, extra)
  next = Loop(steps, , h) <body = step (int64 t, bool go, float old) => (bool on, float new) {{
    on = Identity(go)
    at = Mod(t, length)
    id = Gather(ids, at)
    x = Gather(table, id)
    mixed = MatMul(old, w)
    sum = Add(x, mixed)
    new = Tanh(sum)
  }}>
  y = Neg(next)
}}"""
ENDLESS = {"ids": [1], "extra": 2**62}


@pytest.fixture
def weights(rng):
    return {
        "table": rng.standard_normal((20, WIDTH), np.float32),
        "w": rng.standard_normal((WIDTH, WIDTH), np.float32) / 16,
    }


@pytest.fixture
def compiled(compile_onnx, weights):
    return compile_onnx(RNN, "--state=h=next", **weights)


@pytest.fixture
def model(compiled):
    return limber.load(compiled.path)


@pytest.fixture
def check(weights):
    """Holds an output to what NumPy makes of all the ids that its session has seen."""

    def check_output(outputs, ids):
        h = np.zeros((1, WIDTH))
        for token in ids:
            h = np.tanh(weights["table"][token] + h @ weights["w"])
        np.testing.assert_allclose(outputs["y"], -h, atol=1e-4)

    return check_output


def call(ids):
    return {"ids": ids, "extra": 0}


@pytest.mark.parametrize("chunking", [[], ["--chunk", "ids=4"]])
def test_the_files_of_a_folder_run_together_and_fail_alone(
    compiled, check, rng, tmp_path, chunking
):
    (tmp_path / "in").mkdir()
    texts = [rng.integers(20, size=rng.integers(1, 30)) for _ in range(21)]
    for k, ids in enumerate([*texts, np.array([3, 77])]):
        np.savez(tmp_path / f"in/{(k + 9) % 22}.npz", ids=ids)
    flags = ["--each", tmp_path / "in", "--output", tmp_path / "out", "-i", "extra=0", *chunking]
    with pytest.raises(RefusalError, match=r"(?s)8\.npz: .*77.*1 of 22 files failed"):
        compiled.run(*flags, "--together", 8)
    for k, ids in enumerate(texts):
        y = np.load(tmp_path / f"out/{(k + 9) % 22}.npz")["y"]
        check({"y": y[-1] if chunking else y}, ids)


def test_a_seed_gives_a_file_the_same_values_in_any_company(compile_onnx, tmp_path):
    model = compile_onnx("g (float[3] x) => (float y) { y = RandomUniformLike(x) }")
    (tmp_path / "in").mkdir()
    for name in "abc":
        np.savez(tmp_path / f"in/{name}.npz", x=np.zeros(3, "f"))
    model.run("-i", tmp_path / "in/c.npz", "--seed=5", "-o", tmp_path / "alone.npy")
    for together in 1, 2:
        model.run(
            "--each", tmp_path / "in", "-o", tmp_path / "out", "--seed=5", "--together", together
        )
        assert np.array_equal(np.load(tmp_path / "out/c.npz")["y"], np.load(tmp_path / "alone.npy"))


@pytest.mark.parametrize("form", ["int8", "int8-blocks", "int4"])
def test_narrow_weights_give_together_what_they_give_alone(compile_onnx, weights, rng, form):
    model = limber.load(compile_onnx(RNN, "--state=h=next", f"--weights={form}", **weights).path)
    for count in 3, 20:
        inputs = [call(rng.integers(20, size=2)) for _ in range(count)]
        results = limber.run_together((limber.Session(model), x) for x in inputs)
        for x, outputs in zip(inputs, results, strict=True):
            np.testing.assert_allclose(outputs["y"], limber.Session(model)(**x), atol=1e-4)


def test_each_call_gives_its_own_outputs_or_error(model, check):
    a, b, c = (limber.Session(model) for _ in range(3))
    calls = [(a, call([1, 2])), (b, call([3, 99])), (a, call([4])), (c, {}), (b, call([5]))]
    first, failed, second, refused, after = limber.run_together(calls, together=2)
    check(first, [1, 2])
    check(second, [1, 2, 4])
    check(after, [5])
    assert isinstance(failed, limber.Error) and "99" in str(failed)
    assert isinstance(refused, limber.Error) and "'ids' is missing" in str(refused)


def test_a_call_that_times_out_leaves_its_state_and_the_others_alone(model, check):
    a, b = limber.Session(model), limber.Session(model)
    a.run(call([7]))
    with limber.Batcher() as batcher:
        late = batcher.submit(a, ENDLESS, timeout=0.05)
        check(batcher.submit(b, call([1, 2])).result(), [1, 2])
        assert isinstance(late.exception(), limber.Timeout)
    assert isinstance(limber.run_together([(a, ENDLESS)], timeout=0.01)[0], limber.Timeout)
    check(a.run(call([8])), [7, 8])


def test_no_session_stays_taken_after_an_exception(model, check):
    session = limber.Session(model)
    with pytest.raises(TypeError, match="Session"):
        limber.run_together([(session, call([1])), (model, call([1]))])
    with pytest.raises(limber.Error, match="not 0"):
        limber.run_together([(session, call([1]))], together=0)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    with pytest.raises(KeyboardInterrupt):
        limber.run_together([(session, ENDLESS), (limber.Session(model), ENDLESS)])
    signal.signal(signal.SIGALRM, previous)
    check(session.run(call([2])), [2])


def test_threads_that_list_sessions_in_opposite_orders_take_turns(model, check):
    sessions = [limber.Session(model) for _ in range(40)]

    def feed(order):
        for _ in range(10):
            limber.run_together([(session, call([3])) for session in order], timeout=60)

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(feed, [sessions, sessions[::-1]]))
    for session in sessions:
        check(session.run(call([4])), [3] * 20 + [4])


def test_a_signal_handler_is_refused_a_session_of_the_list(model):
    session = limber.Session(model)
    previous = signal.signal(signal.SIGALRM, lambda *_: session.get_state())
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    with pytest.raises(limber.Error, match="signal handler"):
        limber.run_together([(session, ENDLESS)])
    signal.signal(signal.SIGALRM, previous)


def test_an_output_that_numpy_refuses_fails_only_its_call(compile_onnx):
    model = limber.load(compile_onnx("g (int64[3] n) => (float y) { y = ConstantOfShape(n) }").path)
    calls = [(limber.Session(model), {"n": n}) for n in ([0, 2**31 - 1, 2**31 - 1], [1, 1, 2])]
    with limber.Batcher() as batcher:
        futures = [batcher.submit(*pair) for pair in calls]
    for bad, good in limber.run_together(calls), (futures[0].exception(), futures[1].result()):
        assert "cannot make arrays" in str(bad) and good["y"].shape == (1, 1, 2)


def test_threads_feed_their_streams_to_one_batcher(model, check):
    def feed(seed):
        session, ids = limber.Session(model), np.random.default_rng(seed).integers(20, size=30)
        futures = [batcher.submit(session, call(ids[k : k + 3])) for k in range(0, 30, 3)]
        # Using the session waits for its calls.
        check({"y": -session.get_state()["h"]}, ids)
        for k, future in enumerate(futures):
            check(future.result(), ids[: 3 * k + 3])

    with limber.Batcher(together=4) as batcher, concurrent.futures.ThreadPoolExecutor(6) as pool:
        list(pool.map(feed, range(12)))
    with pytest.raises(limber.Error, match="closed"):
        batcher.submit(limber.Session(model), call([1]))


def test_a_full_batcher_refuses_until_a_call_is_cancelled(model, check):
    a, b = limber.Session(model), limber.Session(model)
    with limber.Batcher(capacity=1) as batcher:
        endless = batcher.submit(a, ENDLESS)
        with pytest.raises(limber.Busy, match="full"):
            batcher.submit(b, call([1]))
        assert endless.cancel()
        concurrent.futures.wait([endless])
        check(batcher.submit(b, call([1])).result(), [1])
    assert a.get_state() == {}


def test_the_state_moves_on_just_when_a_call_could_not_be_cancelled(model, check, rng):
    session, seen = limber.Session(model), []
    with limber.Batcher() as batcher:
        for token in rng.integers(20, size=300):
            future = batcher.submit(session, call([token]))
            sum(range(rng.integers(20_000)))
            if not future.cancel():
                seen.append(token)
                check(future.result(), seen)
    check(session.run(call([0])), [*seen, 0])


def test_asyncio_awaits_and_cancels_calls(model, check):
    async def serve(batcher):
        endless = asyncio.create_task(batcher.run(limber.Session(model), ENDLESS))
        results = await asyncio.gather(
            *(batcher.run(limber.Session(model), call([k, 1])) for k in range(9))
        )
        endless.cancel()
        with pytest.raises(asyncio.CancelledError):
            await endless
        return results

    with limber.Batcher() as batcher:
        for k, outputs in enumerate(asyncio.run(serve(batcher))):
            check(outputs, [k, 1])


def test_a_batcher_that_nobody_holds_finishes_its_calls_and_ends(model, check):
    future = limber.Batcher().submit(limber.Session(model), {"ids": [1], "extra": 3000})
    check(future.result(), [1] * 3001)
    gc.collect()
    for thread in threading.enumerate():
        if thread.name == "limber.Batcher":
            thread.join(30)
            assert not thread.is_alive()


def test_a_process_ends_with_calls_under_way_and_a_child_needs_its_own_batcher(compiled):
    script = f"""
import os, sys, limber
model, batcher = limber.load(sys.argv[1]), limber.Batcher()
batcher.submit(limber.Session(model), {ENDLESS})
if os.fork() == 0:
    try:
        batcher.submit(limber.Session(model), {call([1])})
    except limber.Error as error:
        future = limber.Batcher().submit(limber.Session(model), {call([1])})
        print(error, future.result()["y"].shape)
    sys.exit()
sys.exit(os.wait()[1])"""
    done = subprocess.run(
        [sys.executable, "-c", script, compiled.path],
        capture_output=True,
        text=True,
        timeout=60,
        check=True,
    )
    assert "before a fork" in done.stdout and f"(1, {WIDTH})" in done.stdout


def test_idle_sessions_have_no_threads_of_their_own(model):
    inputs = {"ids": [1], "extra": 500}
    limber.Session(model, threads=3).run(inputs)
    before = len(os.listdir("/proc/self/task"))
    sessions = [limber.Session(model, threads=3) for _ in range(20)]
    for session in sessions:
        session.run(inputs)
    assert len(os.listdir("/proc/self/task")) <= before
