"""Executables of each format version, as that version wrote them, still run."""

import json

import pytest

from tools.cases import ROOT, check_runs, run_tool
from tools.cuda_cases import use_double

FILES = sorted(ROOT.glob("tests/formats/*/*/model.vmexe"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: "-".join(file.parts[-3:-1]))
def test_format(file, tmp_path, monkeypatch):
    use_double(monkeypatch.setenv)
    if (script := file.with_name("run.json")).exists():
        run = json.loads(script.read_text())
        inputs = [f"--input={name}={json.dumps(value)}" for name, value in run["in"].items()]
        run_tool("vmrun", file, *inputs, "--output", tmp_path / "out.json")
        assert json.loads((tmp_path / "out.json").read_text()) == run["out"]
    else:
        state = file.with_name("state.npz")
        check_runs(file.parent, file, tmp_path, *(["--load-state", state] * state.exists()))
