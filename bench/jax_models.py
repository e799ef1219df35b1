"""The loop workloads written in JAX as a good user would: projections hoisted, outputs bounded."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.nn import sigmoid

Array = Any  # Or a tuple or a list of them, as JAX's loops carry.
Outputs = dict[str, Array]


class Net:
    """Weights, in either layout: `kn` is Flax's [in, out], `nk` is PyTorch's [out, in]."""

    def __init__(self, p: Outputs, layout: str, unroll: int) -> None:
        self.p, self.layout, self.unroll = p, layout, unroll

    @staticmethod
    def prepare(raw: dict[str, np.ndarray], layout: str) -> Outputs:
        def table(k: Array) -> Array:
            return k.startswith(("embed", "place"))

        def flip(k: Array, v: Array) -> Array:
            return v.ndim == 2 and layout == "kn" and not table(k)

        return {k: np.ascontiguousarray(v.T) if flip(k, v) else v for k, v in raw.items()}

    def mm(self, x: Array, key: str) -> Array:
        return (
            x @ self.p[key] if self.layout == "kn" else jnp.einsum("...k,nk->...n", x, self.p[key])
        )

    def lin(self, x: Array, name: str) -> Array:
        return self.mm(x, name + ".weight") + self.p[name + ".bias"]

    def norm(self, x: Array, name: str) -> Array:
        if name + ".weight" not in self.p:
            return x
        d = x - x.mean(-1, keepdims=True)
        return (
            d * lax.rsqrt((d * d).mean(-1, keepdims=True) + 1e-5) * self.p[name + ".weight"]
            + self.p[name + ".bias"]
        )

    def embed(self, i: Array, name: str = "embed") -> Array:
        return jnp.take(self.p[name + ".weight"], i, axis=0, mode="clip")


def lstm(
    n: Net,
    gx: Array,
    recur: Callable[[Array], Array],
    norm_c: Callable[[Array], Array] = lambda c: c,
    reverse: bool = False,
) -> Array:
    def step(carry: Array, x: Array) -> Array:
        h, c = carry
        i, f, g, o = jnp.split(x + recur(h), 4)
        c = norm_c(sigmoid(f) * c + sigmoid(i) * jnp.tanh(g))
        h = sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    zero = jnp.zeros(gx.shape[1] // 4, jnp.float32)
    return lax.scan(step, (zero, zero), gx, reverse=reverse, unroll=n.unroll)[1]


def cell_stack(n: Net, text: Array) -> Outputs:
    def recur(at: str, h: Array) -> Array:
        return n.norm(n.lin(h, at + "wh"), at + "norm_h")

    x = n.embed(text[0])
    for at in (f"layers.{k}." for k in range(3) if f"layers.{k}.wx.bias" in n.p):
        gx = n.norm(n.lin(x, at + "wx"), at + "norm_x")  # hoisted
        x = lstm(n, gx, partial(recur, at), partial(n.norm, name=at + "norm_c"))
    return {"logits": n.lin(x, "head")[None]}


def classifier(n: Net, text: Array) -> Outputs:
    x = n.embed(text[0])
    for k in range(2):
        ways = []
        for s in (s for s in (f"l{k}", f"l{k}_reverse") if "rnn.bias_ih_" + s in n.p):
            gx = n.mm(x, "rnn.weight_ih_" + s) + (n.p["rnn.bias_ih_" + s] + n.p["rnn.bias_hh_" + s])
            ways.append(lstm(n, gx, partial(n.mm, key="rnn.weight_hh_" + s), reverse="rev" in s))
        x = jnp.concatenate(ways, 1)
    return {"logits": n.lin(x, "head")[None]}


def gru(x: Array, hh: Array, h: Array) -> Array:
    (xr, xz, xn), (hr, hz, hn) = jnp.split(x, 3, -1), jnp.split(hh, 3, -1)
    z = sigmoid(xz + hz)
    return (1 - z) * jnp.tanh(xn + sigmoid(xr + hr) * hn) + z * h


def encode(n: Net, text: Array) -> Array:
    gx = n.mm(n.embed(text[0]), "encoder.weight_ih_l0") + n.p["encoder.bias_ih_l0"]

    def step(h: Array, x: Array) -> Array:
        return (gru(x, n.mm(h, "encoder.weight_hh_l0") + n.p["encoder.bias_hh_l0"], h),) * 2

    return lax.scan(step, jnp.zeros(gx.shape[1] // 3, jnp.float32), gx, unroll=n.unroll)


def decode(n: Net, token: Array, h: Array, memory: Array, overdue: Array) -> Array:
    context = jax.nn.softmax(jnp.einsum("...k,tk->...t", h, memory)) @ memory
    h = gru(n.lin(jnp.concatenate([n.embed(token), context], -1), "wx"), n.lin(h, "wh"), h)
    return n.lin(h, "head") + n.p["end"] * (2.0 * overdue), h


def seq2seq_greedy(n: Net, text: Array) -> Outputs:
    h, memory = encode(n, text)
    length = text.shape[1]

    def body(s: Array) -> Array:
        t, token, h, said = s
        logits, h = decode(n, token, h, memory, t - length)
        token = logits.argmax()
        return t + 1, token, h, said.at[t].set(token)

    room = length + 32  # XLA needs a bound on the output
    t, _, h, said = lax.while_loop(
        lambda s: (s[1] != 1) & (s[0] < room), body, (0, 0, h, jnp.zeros(room, jnp.int32))
    )
    return {"tokens": said, "state": h[None], "count": t}


def seq2seq_beam(n: Net, text: Array) -> Outputs:
    h, memory = encode(n, text)
    length, room = text.shape[1], text.shape[1] + 33

    def body(s: Array) -> Array:
        t, token, h, beams, scores = s
        logits, h = decode(n, token, h, memory, t - length)
        scores, best = lax.top_k((scores[:, None] + jax.nn.log_softmax(logits)).ravel(), 4)
        parent, token = jnp.divmod(best, logits.shape[1])
        return t + 1, token, h[parent], beams[parent].at[:, t + 1].set(token), scores

    start = (
        0,
        jnp.zeros(4, jnp.int32),
        jnp.tile(h, (4, 1)),
        jnp.zeros((4, room), jnp.int32),
        jnp.array([0, -1e30, -1e30, -1e30], jnp.float32),
    )
    t, _, _, beams, scores = lax.while_loop(
        lambda s: (s[1][0] != 1) & (s[0] + 1 < room), body, start
    )
    return {"beams": beams, "scores": scores, "count": t + 1}


def rnnt_greedy(n: Net, frames: Array) -> Outputs:
    """The audio is projected beforehand, and the text again only when a token is emitted."""
    audio, total = n.lin(frames, "from_audio"), frames.shape[0]

    def pick(t: Array, g: Array) -> Array:
        return n.lin(
            jax.nn.relu(lax.dynamic_index_in_dim(audio, t, 0, False) + g), "joint"
        ).argmax()

    def label(s: Array) -> Array:  # label looping: skip the blanks, then emit one token
        t, emitted, token, h, c, said, count = s
        i, f, g, o = jnp.split(n.lin(n.embed(token), "wx") + n.lin(h, "wh"), 4)
        c = sigmoid(f) * c + sigmoid(i) * jnp.tanh(g)
        h = sigmoid(o) * jnp.tanh(c)
        full = emitted == 2
        return (
            *skip(t + full, jnp.where(full, 0, emitted + 1), h),
            h,
            c,
            said.at[count].set(token),
            count + 1,
        )

    def skip(t: Array, emitted: Array, h: Array) -> Array:
        g = n.lin(h, "from_text")
        return lax.while_loop(
            lambda s: (s[2] == 0) & (s[0] < total),
            lambda s: (s[0] + 1, 0, pick(s[0] + 1, g)),
            (t, emitted, pick(t, g)),
        )

    zero = jnp.zeros(audio.shape[1], jnp.float32)
    start = (*skip(0, 0, zero), zero, zero, jnp.zeros(3 * total + 1, jnp.int32), 1)
    *_, h, _, said, count = lax.while_loop(lambda s: s[0] < total, label, start)
    return {"tokens": said, "state": h[None], "count": count}


def tree_lstm(n: Net, words: Array, left: Array, right: Array) -> Outputs:
    hidden = n.p["leaf.bias"].shape[0] // 3

    def leaf(k: Array, hs: Array, cs: Array) -> Array:
        i, o, u = jnp.split(n.lin(n.embed(words[k]), "leaf"), 3)
        return o, sigmoid(i) * jnp.tanh(u)

    def branch(k: Array, hs: Array, cs: Array) -> Array:
        i, o, u, fl, fr = jnp.split(
            n.lin(jnp.concatenate([hs[left[k]], hs[right[k]]]), "branch"), 5
        )
        return o, sigmoid(i) * jnp.tanh(u) + sigmoid(fl) * cs[left[k]] + sigmoid(fr) * cs[right[k]]

    def body(k: Array, s: Array) -> Array:
        o, c = lax.cond(left[k] < 0, leaf, branch, k, *s)
        return s[0].at[k].set(sigmoid(o) * jnp.tanh(c)), s[1].at[k].set(c)

    zero = jnp.zeros((words.shape[0], hidden), jnp.float32)
    return {"root": lax.fori_loop(0, words.shape[0], body, (zero, zero))[0][-1]}


def gpt(n: Net, text: Array, prefill: bool) -> Outputs:
    """A preallocated cache under a mask. With `prefill`, the prompt is read in one batched pass."""
    length, heads = text.shape[1], 4
    room, depth = 2 * length, n.p["embed.weight"].shape[1] // heads

    def block(
        at: str, x: Array, cache: Array, t: Array
    ) -> Array:  # x is [rows, width], at positions t, t + 1, ...
        rows = x.shape[0]
        q, k, v = jnp.split(
            n.lin(n.norm(x, at + "norm1"), at + "qkv")
            .reshape(rows, 3 * heads, depth)
            .swapaxes(0, 1),
            3,
        )
        cache = keys, values = [
            lax.dynamic_update_slice(old, new, (0, t, 0))
            for old, new in zip(cache, (k, v), strict=True)
        ]
        if rows > 1:
            keys, values = k, v
        seen = jnp.arange(keys.shape[1]) <= t + jnp.arange(rows)[:, None]
        p = jax.nn.softmax(
            jnp.where(seen, jnp.einsum("hqd,hkd->hqk", q, keys) * depth**-0.5, -1e30)
        )
        x = x + n.lin((p @ values).swapaxes(0, 1).reshape(rows, -1), at + "mix")
        up = jax.nn.gelu(n.lin(n.norm(x, at + "norm2"), at + "up"), approximate=False)
        return x + n.lin(up, at + "down"), cache

    def feed(t: Array, rows: int, said: Array, caches: Array) -> Array:
        x = n.embed(lax.dynamic_slice(said, (t,), (rows,))) + lax.dynamic_slice_in_dim(
            n.p["place.weight"], t, rows
        )
        x, one = block("first.", x, caches[0], t)
        x, two = block("second.", x, caches[1], t)
        return x[-1:], [one, two]

    def generate(t: Array, s: Array) -> Array:
        x, caches = feed(t, 1, *s[:2])
        return s[0].at[t + 1].set(n.lin(x[0], "head").argmax()), caches, x

    said = jnp.concatenate([text[0], jnp.zeros(length, jnp.int32)])
    caches = [[jnp.zeros((heads, room, depth), jnp.float32)] * 2] * 2
    if prefill:
        caches = feed(0, length - 1, said, caches)[1]
    else:
        caches = lax.fori_loop(0, length - 1, lambda t, c: feed(t, 1, said, c)[1], caches)
    said, _, x = lax.fori_loop(
        length - 1, room - 1, generate, (said, caches, jnp.zeros((1, heads * depth), jnp.float32))
    )
    return {"tokens": said, "state": x}


# Each workload's rewritings.
MODELS: dict[str, list[Callable[..., Outputs]]] = {
    "lstm_op": [classifier],
    "bilstm_tagger": [classifier],
    "lstm_loop": [cell_stack],
    "stacked_lnlstm": [cell_stack],
    "seq2seq_greedy": [seq2seq_greedy],
    "seq2seq_beam": [seq2seq_beam],
    "rnnt_greedy": [rnnt_greedy],
    "tree_lstm": [tree_lstm],
    "gpt_generate": [partial(gpt, prefill=False), partial(gpt, prefill=True)],
}
