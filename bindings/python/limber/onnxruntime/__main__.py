"""Runs a program so that Limber answers when it, or a process that it starts, imports onnxruntime.

usage: python -m limber.onnxruntime SCRIPT [ARGUMENT...]
       python -m limber.onnxruntime -m MODULE [ARGUMENT...]
"""

import os
import runpy
import sys
from pathlib import Path

ALIAS = str(Path(__file__).with_name("_alias"))


def main(arguments: list[str]) -> None:
    if arguments in (["-h"], ["--help"]):
        return print(__doc__, end="")
    is_module = arguments[:1] == ["-m"]
    sys.argv = arguments[is_module:]
    if not sys.argv or sys.argv[0].startswith("-"):
        sys.exit(__doc__)
    if not is_module and not os.path.exists(sys.argv[0]):
        sys.exit(f"error: there is no script {sys.argv[0]!r}")

    # Python has put the working folder first, which is right only for a module.
    if not is_module and not getattr(sys.flags, "safe_path", sys.flags.isolated):
        sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
    sys.path.insert(0, ALIAS)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [ALIAS, os.getenv("PYTHONPATH")]))
    # At once, before the program can put another folder first.
    __import__("onnxruntime")
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        # Python gives a script an absolute __file__, which outlasts a change of folder.
        runpy.run_path(str(Path(sys.argv[0]).absolute()), run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
