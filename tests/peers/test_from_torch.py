"""Needs PyTorch, so `./dev check-packages` runs it, on two versions."""

import logging
import os
import subprocess
import sys

import limber
import numpy as np
import pytest
import torch
import transformers
from torch import nn
from tracing import Unscriptable, seeded, without_warnings  # noqa: F401

from bench import workloads

TEXT = {"text": {0: "batch", 1: "seq"}}


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.cell, self.head = nn.Embedding(20, 8), nn.GRUCell(8, 8), nn.Linear(8, 20)

    def forward(self, text):
        memory = self.embed(text)

        def goes_on(t, token, h, said):
            return (t < said.shape[0]) & (token[0] != 1)

        def step(t, token, h, said):
            h = self.cell(self.embed(token), h) + torch.softmax(h @ memory.t(), 1) @ memory
            token = self.head(h).argmax(1)
            return t + 1, token, h, said.scatter(0, t.reshape(1), token)

        said = torch.zeros(2 * text.shape[0], dtype=torch.long)
        first = (torch.tensor(0), torch.zeros(1, dtype=torch.long), memory.mean(0, True), said)
        steps, _, h, said = torch.while_loop(goes_on, step, first)
        return said, steps, h


@pytest.mark.parametrize("name", ["bert_gru", "stacked_lnlstm"])
def test_a_text_model_runs_at_a_third_shape(name):
    work = workloads.BUILDERS[name](False)
    module = work.module.eval()
    model = limber.from_torch(module, work.sample(2, 7), dynamic=TEXT)
    (text,) = work.sample(3, 21)
    np.testing.assert_allclose(model(text=text), module(text), atol=1e-4)


def test_a_module_that_is_scripted_already():
    work = workloads.stacked_lnlstm(False)
    model = limber.from_torch(
        torch.jit._script.script(work.module.eval()), work.sample(2, 7), dynamic=TEXT
    )
    (text,) = work.sample(1, 30)
    np.testing.assert_allclose(model(text), work.module(text), atol=1e-4)


def test_a_while_loop_stops_on_its_data():
    module = Decoder().eval()
    model = limber.from_torch(module, torch.tensor([4, 9, 2, 7, 5]), dynamic={"text": {0: "seq"}})
    steps = set()
    for length in (2, 3, 11, 16):
        text = torch.randint(2, 20, (length,))
        for got, expected in zip(model(text), module(text), strict=True):
            np.testing.assert_allclose(got, expected, atol=1e-5)
        steps.add(int(model(text)[1]))
    assert len(steps) > 1


def test_a_length_that_is_baked_in_is_caught():
    class Baked(nn.Module):
        def forward(self, x):
            return x / float(np.sqrt(len(x.tolist())))

    with pytest.raises(
        limber.Error, match=r"by tracing: for inputs of \[\[7\]\], output 0 differs"
    ):
        limber.from_torch(Baked().eval(), torch.ones(4), dynamic={"x": {0: "n"}})


def test_torch_tensors_go_in_as_they_are():
    model = limber.from_torch(nn.ReLU().eval(), torch.ones(2, 3))
    x = torch.randn(3, 2, requires_grad=True).t()
    np.testing.assert_array_equal(model(x), x.detach().relu())


def test_a_baked_in_batch_is_caught_though_the_length_is_at_its_limit():
    class Baked(nn.Module):
        def forward(self, x):
            return (x + torch.arange(4)[: x.shape[1]]) / float(np.sqrt(len(x.tolist())))

    with pytest.raises(limber.Error, match=r"by tracing: for inputs of \[\[4, 3\]\]"):
        limber.from_torch(Baked().eval(), torch.ones(1, 4), dynamic={"x": {0: "b", 1: "n"}})


def test_the_compiler_s_warnings_come_through():
    class Squeezes(nn.Module):
        def forward(self, x):
            return x.squeeze()

    with pytest.warns(UserWarning, match="Squeeze"):
        limber.from_torch(
            Squeezes().eval(), torch.ones(2, 1), dynamic={"x": {0: "n"}}, check=torch.ones(3, 1)
        )


IDS = {"input_ids": {0: "batch", 1: "length"}}
SHAPES = [(1, 1), (1, 2), (1, 5), (3, 4), (2, 23)]


def test_mamba_runs_at_any_length():
    config = transformers.MambaConfig(
        vocab_size=12, hidden_size=16, state_size=4, num_hidden_layers=2, initializer_range=0.5
    )
    module = transformers.MambaForCausalLM(config).eval()
    model = without_warnings(module, torch.randint(12, (2, 6)), dynamic=IDS)
    for shape in SHAPES:
        ids = torch.randint(12, shape)
        np.testing.assert_allclose(model(ids), module(ids).logits, atol=1e-3)


class T5(nn.Module):
    END, LIMIT = 1, 9

    def __init__(self):
        super().__init__()
        sizes = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 2}
        config = transformers.T5Config(
            vocab_size=8, decoder_start_token_id=0, initializer_factor=3.0, **sizes
        )
        self.t5 = transformers.T5ForConditionalGeneration(config)
        # Tied to the embedding, the head would only repeat the token that it was given.
        self.t5.lm_head = nn.Linear(16, 8, bias=False)


class T5Generates(T5):
    def forward(self, input_ids):
        return self.t5.generate(input_ids, max_new_tokens=self.LIMIT)


class T5SearchesBeams(T5):
    def forward(self, input_ids):
        return self.t5.generate(input_ids, max_new_tokens=self.LIMIT, num_beams=2)


class T5WithCache(T5):
    def forward(self, input_ids):
        memory = self.t5.encoder(input_ids=input_ids)
        token, cache, said = torch.zeros_like(input_ids[:, :1]), None, []
        for _ in range(self.LIMIT):
            step = self.t5(encoder_outputs=memory, decoder_input_ids=token, past_key_values=cache)
            token, cache = step.logits[:, -1:].argmax(-1), step.past_key_values
            said.append(token)
            if (token == self.END).all():
                break
        return torch.cat(said, 1)


class T5WithoutCache(T5):
    def forward(self, input_ids):
        memory = self.t5.encoder(input_ids=input_ids)
        said = torch.zeros_like(input_ids[:, :1])
        while said.shape[1] <= self.LIMIT and not (said == self.END).any():
            step = self.t5(encoder_outputs=memory, decoder_input_ids=said, use_cache=False)
            said = torch.cat([said, step.logits[:, -1:].argmax(-1)], 1)
        return said


@pytest.mark.parametrize("kind", [T5Generates, T5SearchesBeams, T5WithCache, T5WithoutCache])
def test_t5_generates_until_it_ends(kind):
    module = kind().eval()
    texts = [torch.randint(2, 8, shape) for shape in SHAPES * 8]
    expected = [module(text) for text in texts]
    lengths = [said.shape[1] for said in expected]
    assert len(set(lengths)) > 1
    # The example never comes to the end token.
    model = without_warnings(module, texts[np.argmax(lengths)], dynamic=IDS)
    for text, said in zip(texts, expected, strict=True):
        np.testing.assert_array_equal(model(text), said)


def test_llama_goes_on_from_a_prompt():
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=8, num_hidden_layers=1, initializer_range=0.5, pad_token_id=0, **sizes
    )

    class Continues(nn.Module):
        def __init__(self):
            super().__init__()
            self.llama = transformers.LlamaForCausalLM(config)

        def forward(self, input_ids):
            mask = torch.ones_like(input_ids)
            return self.llama.generate(input_ids, attention_mask=mask, max_new_tokens=6)

    module = Continues().eval()
    model = without_warnings(module, torch.randint(3, 8, (8, 5)), dynamic=IDS)
    for shape in SHAPES * 3:
        ids = torch.randint(3, 8, shape)
        np.testing.assert_array_equal(model(ids), module(ids))


NOISY = """
import ctypes, logging, os, sys, warnings
import limber, torch

class Noisy(torch.nn.Module):
    def forward(self, x):
        print("Python")
        os.write(2, b"a descriptor")
        ctypes.CDLL(None).printf(b"C's buffer")
        warnings.warn("a warning")
        logging.error("a record")
        return torch.special.airy_ai(x)  # No exporter has it.

print("before")
try:
    limber.from_torch(Noisy().eval(), torch.ones(3))
except limber.Error:
    print("after")
    logging.error("after")
"""


def test_nothing_of_the_exporters_output_gets_through(tmp_path):
    (tmp_path / "noisy.py").write_text(NOISY)
    path = os.pathsep.join(sys.path)
    done = subprocess.run(
        [sys.executable, tmp_path / "noisy.py"],
        capture_output=True,
        text=True,
        env={**os.environ, "PYTHONPATH": path},
    )
    assert (done.stdout, done.stderr) == ("before\nafter\n", "ERROR:root:after\n")


def test_streams_and_handlers_of_python_s_own_stay_quiet(capsys, caplog):
    def talks(x):
        print("a line")
        logging.error("a record")
        return x + 1

    limber.from_torch(Unscriptable(talks).eval(), torch.ones(3))
    assert (capsys.readouterr().out, caplog.records) == ("", [])


BESIDE = """
import logging, threading, warnings
from limber._quiet import quiet

def talk(text):
    print(text)
    logging.error(text)
    warnings.warn(text)

with quiet():
    talk("dropped")
    thread = threading.Thread(target=talk, args=["kept"])
    thread.start()
    thread.join()
"""


def test_other_threads_are_still_heard():
    path = os.pathsep.join(sys.path)
    done = subprocess.run(
        [sys.executable, "-c", BESIDE],
        capture_output=True,
        text=True,
        env={**os.environ, "PYTHONPATH": path},
    )
    assert done.stdout == "kept\n"
    assert done.stderr.startswith("ERROR:root:kept\n") and "UserWarning: kept" in done.stderr
    assert "dropped" not in done.stderr
