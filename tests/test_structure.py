"""The rules that keep the code's folders and layers apart."""

import ast
import re
import subprocess

import pytest

from tools.cases import ROOT


@pytest.mark.parametrize(
    ("header", "is_allowed"),
    [
        ("low/low.h", True),
        ("absl/types/span.h", True),
        ("high/high.h", False),
        ("llvm/IR/Module.h", False),
        ("google/protobuf/message.h", False),
    ],
)
def test_the_build_refuses_an_include_from_above(tmp_path, header, is_allowed):
    for folder in "low", "middle", "high":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / f"{folder}.h").touch()
    (tmp_path / "middle/middle.cc").write_text(f'#include "{header}"\n')
    (tmp_path / "layers.cmake").write_text("layer(middle middle low)\n")
    check = subprocess.run(
        ["cmake", f"-DLAYERS={tmp_path}/layers.cmake", "-P", ROOT / "cmake/check_layers.cmake"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (check.returncode == 0) == is_allowed
    assert (header in check.stderr) != is_allowed


@pytest.mark.parametrize(
    ("folder", "above"),
    [
        ("bindings/python/limber", {"tools", "bench", "tests"}),
        ("tools", {"bench", "tests"}),
        ("bench", {"tests"}),
    ],
)
def test_python_folders_import_only_downwards(folder, above):
    for path in (ROOT / folder).glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [getattr(node, "module", None) or alias.name for alias in node.names]
                assert not {name.split(".")[0] for name in names} & above, path


def test_passes_read_ops_through_their_handles():
    by_position = re.compile(r"\battrs\.|(?:\bop\.|\bop->|def->)(?:dims|regions|operands)\[")
    for folder in "passes", "fusion", "emit":
        for path in (ROOT / "compiler" / folder).iterdir():
            assert not by_position.findall(path.read_text()), path
