"""Seeds, and the distributions of the random ops."""

import os

import limber
import numpy as np
import pytest

from tools.cases import RefusalError
from tools.cuda_cases import use_double

NOISE = """g (float[n] x, int64 at) => (float[] y, float[] picked) {{
  y = RandomUniformLike{}(x) \n picked = Gather(x, at) }}"""

SAMPLER = """g (float[b, 50] logits, int64 steps) => (int32[] tokens, float[] noise, bool[] masks) {
  tokens, noise, masks = Loop(steps, yes) <body = b (int64 i, bool go)
    => (bool more, int32[] token, float[] draw, bool[] mask) {
      more = Identity(go)
      token = Multinomial(logits)
      draw = RandomUniformLike(logits)
      y, mask = Dropout(logits, , yes) }> }"""

X = np.zeros(8, np.float32)


def draws(session, count=1):
    return [tuple(session(X, 0)[0]) for _ in range(count)]


@pytest.fixture
def noise(compile_onnx):
    return limber.load(compile_onnx(NOISE.format("")).path)


def test_each_run_draws_anew_and_a_seed_gives_one_sequence(noise):
    session = limber.Session(noise, seed=1)
    first = draws(session, 3)
    assert draws(limber.Session(noise, seed=1), 3) == first
    others = [limber.Session(noise, seed=seed) for seed in (0, 2, 2**64 - 1, None, None)]
    assert len({*first, *(row for other in others for row in draws(other, 3))}) == 18
    session.set_seed(1)
    assert draws(session, 3) == first


def test_only_a_run_that_succeeds_moves_the_sequence_on(noise):
    expected, session = draws(limber.Session(noise, seed=1), 3), limber.Session(noise, seed=1)
    assert draws(session) == expected[:1]
    with pytest.raises(limber.Error, match="index 8"):
        session(X, 8)
    assert draws(session) == expected[1:2]
    session.reset_state()
    assert draws(session) == expected[2:]


def test_a_nodes_own_seed_makes_sessions_agree_unless_theirs_differ(compile_onnx):
    own, negated = (limber.load(compile_onnx(NOISE.format(f"<seed={s}.0>")).path) for s in (3, -3))
    first = draws(limber.Session(own), 2)
    assert draws(limber.Session(own), 2) == first
    assert len({*first, *draws(limber.Session(own, seed=1)), *draws(limber.Session(negated))}) == 4


def test_the_children_of_a_fork_draw_differently(noise):
    session = limber.Session(noise, threads=1)
    draws(session)
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        os.write(writer, session(X, 0)[0].tobytes())
        os._exit(0)
    os.waitpid(child, 0)
    assert os.read(reader, X.nbytes) != session(X, 0)[0].tobytes()
    os.close(reader)
    os.close(writer)


def test_a_seed_gives_the_same_on_any_threads_and_on_the_gpu(compile_onnx, monkeypatch, tmp_path):
    use_double(monkeypatch.setenv)
    logits = np.zeros((2000, 50), np.float32)
    np.savez(tmp_path / "in.npz", logits=logits, steps=3)

    def run(model, *flags):
        model.run("-i", tmp_path / "in.npz", "-o", tmp_path / "out.npz", *flags)
        return [value.tobytes() for value in np.load(tmp_path / "out.npz").values()]

    model = compile_onnx(SAMPLER, yes=np.True_)
    expected = run(model, "--seed=7", "--threads=1")
    assert run(model, "--seed=7", "--threads=3") == expected
    assert [
        y.tobytes() for y in limber.Session(limber.load(model.path), seed=7)(logits, 3)
    ] == expected
    assert run(model) != run(model)
    assert run(compile_onnx(SAMPLER, "--target=cuda", yes=np.True_), "--seed=7") == expected
    for seed in ("-1", "1.5", str(2**64)):
        with pytest.raises(RefusalError, match="--seed"):
            run(model, f"--seed={seed}")


def test_every_iteration_and_every_call_draws_anew(compile_onnx):
    model = compile_onnx(
        """g (float[2] x, int64 n) => (float[] y, float[] last) {
          last, y = Loop(n, yes, dummy) <body = outer (int64 i, bool go, float[] unread)
            => (bool more, float[] copy, float[] rows) {
            more = Identity(go)
            copy = Identity(x)
            rows = Loop(n, yes) <body = inner (int64 j, bool on) => (bool again, float[] row) {
              again = Identity(on)
              a = local.draw(x) \n b = local.draw(x) \n row = Concat<axis=0>(a, b) }> }> }
        <domain: "local", opset_import: ["" : 21]>
        draw (v) => (w) { w = RandomUniformLike<dtype=11>(v) }""",
        yes=np.True_,
        dummy=np.float32(0),
    )
    y = limber.Session(limber.load(model.path), seed=0)(X[:2], 5)[0]
    assert y.shape == (5, 5, 4)
    assert len(np.unique(y)) == y.size
    assert np.all(y != y.astype(np.float32))


def sample(compile_onnx, node, x, **options):
    kind = {"f": "float", "d": "double", "e": "float16"}[x.dtype.char]
    axes = ", ".join("ab"[: x.ndim])
    model = compile_onnx(f"g ({kind}[{axes}] x) => (float[] y) {{ y = {node}(x) }}", **options)
    return limber.Session(limber.load(model.path), seed=0)(x)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_distributions(compile_onnx, dtype):
    x = np.zeros(100_000, dtype)
    y = sample(compile_onnx, "RandomUniformLike<low=-1.0, high=3.0>", x)
    assert y.dtype == dtype
    assert np.histogram(y, 4, (-1, 3))[0] == pytest.approx([25_000] * 4, abs=600)
    assert abs(np.corrcoef(y[1:], y[:-1])[0, 1]) < 0.015
    y = sample(compile_onnx, "RandomNormalLike<mean=3.0, scale=2.0>", x).astype(float)
    assert (y.mean(), y.std(), np.mean(y < 1)) == pytest.approx((3, 2, 0.1587), abs=0.025)
    chances = np.array([0, 0.25, 0.75, 1], dtype)
    y = sample(compile_onnx, "Bernoulli<dtype=9>", x[:, None] + chances)
    assert y.mean(0) == pytest.approx(chances, abs=0.006)
    assert y[:, 3].all() > y[:, 0].any()
    with np.errstate(divide="ignore"):
        y = sample(compile_onnx, "Multinomial<sample_size=100000>", np.log(chances[None]))
    assert np.bincount(y[0]) / y.size == pytest.approx(chances / 2, abs=0.006)


@pytest.mark.parametrize("samples", [1, 50])
@pytest.mark.parametrize("extent", ["classes", "11"])
def test_each_row_of_logits_draws_by_its_own_chances(compile_onnx, rng, samples, extent):
    model = compile_onnx(
        f"g (float[n, {extent}] x) => (int32[] y) {{ y = Multinomial<sample_size={samples}>(x) }}"
    )
    chances = rng.dirichlet(np.ones(11), 3) * [np.arange(11) % 5 != k for k in range(3)]
    chances /= chances.sum(1, keepdims=True)
    with np.errstate(divide="ignore"):
        x = np.repeat(np.log(chances) + 200, 50_000 // samples, 0).astype(np.float32)
    y = limber.Session(limber.load(model.path), seed=0)(x).reshape(3, -1)
    shares = np.array([np.bincount(row, minlength=11) / len(row) for row in y])
    np.testing.assert_allclose(shares, chances, atol=0.01)
    assert not shares[chances == 0].any()


def test_dropout_takes_its_ratio_and_mode_at_run_time(compile_onnx, rng):
    graph = """g (float[n] x, float ratio, bool training) => (float[] y, bool[] mask) {
      y, mask = Dropout(x, ratio, training) }"""
    session = limber.Session(limber.load(compile_onnx(graph).path), seed=0)
    x = rng.standard_normal(50_000, np.float32)
    for ratio, training, dropped in [(0.3, True, 0.3), (0, True, 0), (7, False, 0)]:
        y, mask = session(x, ratio, training)
        assert 1 - mask.mean() == pytest.approx(dropped, rel=0.03)
        np.testing.assert_allclose(y, x * mask / (1 - dropped), 1e-6)
    for ratio in (1, -0.1, np.nan):
        with pytest.raises(limber.Error, match="needs a ratio from 0 to below 1"):
            session(x, ratio, True)


@pytest.mark.parametrize(
    ("node", "opset", "values"),
    [
        ("Dropout<ratio=0.75>", 6, {0, 4}),
        ("Dropout<ratio=0.75, is_test=1>", 6, {1}),
        ("Dropout<ratio=0.75>", 10, {1}),
        ("Dropout<seed=1>", 13, {1}),
    ],
)
def test_dropout_in_each_opset(compile_onnx, node, opset, values):
    assert set(sample(compile_onnx, node, np.ones(99, np.float32), opset=opset)) == values


@pytest.mark.parametrize("node", ["RandomNormalLike<dtype=7>", "Multinomial<dtype=1>"])
def test_a_type_that_the_op_cannot_give_is_refused(compile_onnx, node):
    with pytest.raises(RefusalError, match="but is to give"):
        sample(compile_onnx, node, np.ones((2, 2), np.float32))
