import json
import os
import re

import numpy as np
import pytest
from conftest import Compiled

from tools.cases import ROOT, run_tool

PROGRAMS = re.findall(
    r"^```\n((?:def|type) .*?)^```", (ROOT / "docs/relay.md").read_text(), re.M | re.S
)
RUNS = [
    (["x=[[1, 0, 0]]", "w=[[0, 0, 0], [9, 0, 0]]"], "1: int32[1]\n[1]\n"),
    (["x=[[0, 99], [0, 99]]"], "[0, 1]\n"),
    (['s={"Pair": ["Dot", {"Scaled": [3, "Dot"]}]}'], "\n4\n"),
    (["items=[1, -2, 3]", "scale=2"], "\n8\n"),
]


@pytest.mark.parametrize(
    ("text", "run"), list(zip(PROGRAMS, RUNS, strict=True)), ids=range(len(RUNS))
)
def test_the_relay_manual_runs(text, run, tmp_path):
    inputs, ending = run
    (tmp_path / "model.relay").write_text(text)
    assert (
        Compiled(tmp_path / "model.relay")
        .run(*(f"--input={i}" for i in inputs))
        .stdout.endswith(ending)
    )


def test_the_recipe_generates_what_transformers_does(monkeypatch):
    monkeypatch.chdir(ROOT / "tests/exports")
    page = (ROOT / "docs/streaming.md").read_text()
    names = {}
    exec(re.search(r"## Generating text.*?```python\n(.*?)```", page, re.S)[1], names)
    for prompt, answer in json.loads((ROOT / "tests/exports/t5/generated.json").read_text()):
        assert names["generate"](prompt) == answer


def test_the_tour_shows_what_the_tools_print(compile_onnx, rng):
    page = ROOT / "docs/tour.md"
    text = page.read_text()
    model = compile_onnx(
        re.search(r"```onnx\n(.*?)```", text, re.S)[1],
        W=rng.standard_normal((1, 64, 8), np.float32),
        R=rng.standard_normal((1, 64, 16), np.float32),
    )
    dump = run_tool("vmcompile", model.path.with_suffix(".onnx"), "--dump-ir").stdout
    listings = dict(re.findall(r"^=== (.*?)\n(.*?^}\n)", dump, re.M | re.S))
    for name, start in ("kernels", "kernel k0:"), ("bytecode", "function main"):
        listing = model.inspect(f"--{name}")
        listings[name] = listing[listing.index(start) :].rstrip() + "\n"

    def current(block):
        return block[1] + re.sub(r"  [#;] .*", "", listings[block[2]])

    expected, count = re.subn(r"(<!-- (.*?) -->\n```\n).*?(?=```)", current, text, flags=re.S)
    if os.environ.get("LIMBER_UPDATE_EXAMPLES"):
        page.write_text(text := expected)
    assert count == 5
    assert text == expected
