"""Checks that packages from PyPI give the same results on Limber as on ONNX Runtime, unedited.

It needs requirements/onnxruntime_packages.txt, eSpeak NG, and Limber on the path.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tools.cases import ROOT, Arrays, WrongResultError, compare

# Before ONNX Runtime is imported, here or in a child, since it would report over the network.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from tools.package_uses import USES


def results_of(package: str, runtime: str, *launcher: str) -> Arrays:
    """`runtime` is how the build information of the one that should answer begins."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "results.npz")
        command = [sys.executable, *launcher, "-m", "tools.package_uses", package, str(path)]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
        if done.returncode != 0:
            raise WrongResultError(f"on {runtime}: {done.stderr}")
        results = dict(np.load(path))
    if not str(answered := results.pop("runtime")).startswith(runtime):
        raise WrongResultError(f"{answered} answered in place of {runtime}")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", nargs="*", help=f"default: {' '.join(USES)}")
    failures = 0
    for package in parser.parse_args().packages or USES:
        start = time.monotonic()
        try:
            expected = results_of(package, "ORT")
            compare(results_of(package, "Limber", "-m", "limber.onnxruntime"), expected)
            print(f"{package}: the same results ({time.monotonic() - start:.0f} s)", flush=True)
        except WrongResultError as error:
            print(f"{package}: FAILED: {error}", flush=True)
            failures += 1
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
