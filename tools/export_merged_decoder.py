"""Writes a small T5 as Hugging Face's Optimum exports it, into tests/exports/t5.

Beside it go some prompts, and the tokens that Transformers generates for them. It needs PyTorch
2.10, optimum-onnx 0.1 and the Transformers 4.57 which that takes.
"""

import json
import shutil
import tempfile
from pathlib import Path

import torch
import transformers
from optimum.exporters.onnx import onnx_export_from_model

from tools.cases import ROOT

FOLDER = ROOT / "tests/exports/t5"
PROMPTS = [[5, 9, 3, 1], [30, 1], [7, 7, 20, 11, 4, 16, 28, 1], [12, 25, 2, 1]]


def main() -> None:
    torch.manual_seed(3)
    config = transformers.T5Config(
        vocab_size=32,
        d_model=16,
        d_kv=8,
        d_ff=16,
        num_layers=1,
        num_heads=2,
        decoder_start_token_id=0,
        tie_word_embeddings=False,
    )
    model = transformers.T5ForConditionalGeneration(config).eval()
    answers = [model.generate(torch.tensor([ids]), max_new_tokens=40)[0, 1:] for ids in PROMPTS]
    FOLDER.mkdir(parents=True, exist_ok=True)
    pairs = [[ids, answer.tolist()] for ids, answer in zip(PROMPTS, answers, strict=True)]
    (FOLDER / "generated.json").write_text(json.dumps(pairs) + "\n")
    with tempfile.TemporaryDirectory() as scratch:
        onnx_export_from_model(model, scratch, task="text2text-generation-with-past")
        for name in "encoder_model.onnx", "decoder_model_merged.onnx":
            shutil.copy(Path(scratch, name), FOLDER)


if __name__ == "__main__":
    main()
