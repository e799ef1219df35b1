"""Uses a package that calls ONNX Runtime, as its documentation would. Nothing here knows of Limber.

usage: python -m tools.package_uses PACKAGE RESULTS.npz
"""

import io
import json
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image, ImageDraw, ImageFont

from tools.speech import speak

Results = dict[str, Any]

ROOT = Path(__file__).parent.parent


def picture(lines: list[str], width: int, size: int) -> Image.Image:
    image = Image.new("RGB", (width, 2 * size * len(lines)), "white")
    font = ImageFont.load_default(size)
    for row, line in enumerate(lines):
        ImageDraw.Draw(image).text((size // 2, 2 * size * row + size // 3), line, "black", font)
    return image


def encoded(image: Image.Image, kind: str = "PNG") -> bytes:
    file = io.BytesIO()
    image.save(file, kind)
    return file.getvalue()


def require(is_sensible: object, found: object) -> None:
    """Results that agree prove nothing if they are empty."""
    if not is_sensible:
        raise SystemExit(f"error: the package found {found}")


def use_faster_whisper() -> Results:
    from faster_whisper.vad import VadOptions, get_speech_timestamps, get_vad_model

    audio = speak('Good morning. <break time="3s"/> The train to Leeds leaves at nine.')
    spans = get_speech_timestamps(audio, VadOptions(min_silence_duration_ms=500))
    require(len(spans) == 2, spans)
    return {
        "spans": [[span["start"], span["end"]] for span in spans],
        "chances": get_vad_model()(audio[: len(audio) // 512 * 512]),
    }


def use_openwakeword() -> Results:
    import openwakeword

    np.random.seed(0)
    paths = [openwakeword.models[word]["model_path"] for word in ("alexa", "timer")]
    model = openwakeword.Model(wakeword_model_paths=paths, vad_threshold=0.1)
    audio = speak('<break time="1s"/> Alexa. <break time="1s"/> Set a ten minute timer.')
    samples = (audio * 32767).astype(np.int16)
    frames = samples[: len(samples) // 1280 * 1280].reshape(-1, 1280)
    scores = np.array([list(model.predict(frame).values()) for frame in frames], np.float32)
    require(scores.max() > 0.5, f"no score over {scores.max()}")
    return {"scores": scores}


def use_rapidocr() -> Results:
    from rapidocr_onnxruntime import RapidOCR

    page = picture(["Invoice 2041 of 3 March", "Total due: 187.50", "Thank you"], 480, 28)
    engine = RapidOCR()
    found = [line for angle in (0, 180) for line in engine(np.array(page.rotate(angle)))[0]]
    boxes, texts, scores = zip(*found, strict=True)
    require(sum("187.50" in text for text in texts) == 2, texts)
    return {"boxes": boxes, "texts": texts, "scores": scores}


def use_ddddocr() -> Results:
    from ddddocr import DdddOcr

    images = [encoded(picture([text], 160, 32)) for text in ("7k3m9", "a82fx")]
    readers = DdddOcr(show_ad=False), DdddOcr(show_ad=False, beta=True)
    texts = [reader.classification(image) for reader in readers for image in images]
    require("7k3m9" in texts, texts)
    return {"texts": texts, "boxes": DdddOcr(show_ad=False, det=True).detection(images[0])}


def use_magika() -> Results:
    from magika import Magika

    page = picture(["Some words"], 200, 20)
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr(zipfile.ZipInfo("page.png"), encoded(page))
    contents = [
        archive.getvalue(),
        json.dumps({f"key {k}": list(range(k)) for k in range(20)}).encode(),
        *(encoded(page, kind) for kind in ("PNG", "JPEG", "GIF")),
        *((ROOT / name).read_bytes() for name in ("README.md", "dev", "vm/verify.cc")),
    ]
    answers = list(map(Magika().identify_bytes, contents))
    labels = [str(answer.output.label) for answer in answers]
    require({"png", "json", "markdown"} <= set(labels), labels)
    return {"labels": labels, "scores": [answer.score for answer in answers]}


USES: dict[str, Callable[[], Results]] = {
    "ddddocr": use_ddddocr,
    "faster-whisper": use_faster_whisper,
    "magika": use_magika,
    "openwakeword": use_openwakeword,
    "rapidocr-onnxruntime": use_rapidocr,
}

if __name__ == "__main__":
    np.savez(sys.argv[2], runtime=onnxruntime.get_build_info(), **USES[sys.argv[1]]())
