"""Writes one model as each of PyTorch's exporters spells it, into tests/cases/spellings.

It has the four idioms that passes look for: a Fourier basis, a product after a ReLU, grouped keys
in a cache, and a softmax between products. Run it with `./dev peers -m tools.export_spellings`.
"""

import warnings

import numpy as np
import torch
from torch import Tensor, nn

from tools.cases import ROOT


class Listener(nn.Module):
    def __init__(self, spelled_out: bool):
        super().__init__()
        self.spelled_out = spelled_out
        angles = 2 * torch.pi * torch.outer(torch.arange(16.0), torch.arange(32.0)).double() / 32
        self.register_buffer("basis", torch.cat([angles.cos(), angles.sin()]).float()[:, None] / 8)
        self.project = nn.Linear(32, 48)

    def forward(self, audio: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        spectra = nn.functional.conv1d(audio, self.basis, stride=16)
        q, k, v = self.project(spectra.mean(2).relu()).view(-1, 8, 1, 6).split([4, 2, 2], 1)
        keys = torch.cat([keys, k], 2).repeat_interleave(2, 1)
        values = torch.cat([values, v], 2).repeat_interleave(2, 1)
        if self.spelled_out:
            return (q @ (keys.transpose(2, 3) / 6**0.5)).softmax(-1) @ values
        return nn.functional.scaled_dot_product_attention(q, keys, values)


def sample(samples: int, past: int) -> dict[str, Tensor]:
    keys, values = torch.randn(2, 1, 2, past, 6)
    return {"audio": torch.randn(1, 1, samples), "keys": keys.clone(), "values": values.clone()}


def write(name: str) -> None:
    torch.manual_seed(0)
    module = Listener(spelled_out=name == "scripted").eval()
    case = ROOT / "tests/cases/spellings" / name
    case.mkdir(parents=True, exist_ok=True)
    for k, inputs in enumerate([sample(32, 0), sample(100, 9)]):
        np.savez(case / f"{k}.in.npz", allow_pickle=False, **inputs)
        np.savez(case / f"{k}.out.npz", y=module(**inputs))
    arguments = tuple(inputs.values())
    if name == "dynamo":
        shapes = [{2: torch.export.Dim.DYNAMIC}] * 3
        program = torch.onnx.export(module, arguments, output_names=["y"], dynamic_shapes=shapes)
        for node in program.model.graph:
            node.metadata_props.clear()  # It has the paths of the machine that exports.
        program.save(case / "model.onnx")
        return
    torch.onnx.export(
        torch.jit.script(module) if name == "scripted" else module,
        arguments,
        case / "model.onnx",
        dynamo=False,
        opset_version=17,
        input_names=list(inputs),
        output_names=["y"],
        dynamic_axes={"audio": {2: "samples"}, "keys": {2: "past"}, "values": {2: "past"}},
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    for spelling in "scripted", "traced", "dynamo":
        write(spelling)
