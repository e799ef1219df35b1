"""Writes compiler/onnx/contrib/schema_table.inc from the schemas of the installed onnxruntime."""

import re

from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from tools.cases import ROOT
from tools.onnx_schemas import describe

TABLE = ROOT / "compiler/onnx/contrib/schema_table.inc"
# ONNX Runtime puts this one in the standard domain.
NOT_STANDARD = {"SimplifiedLayerNormalization"}


def table() -> str:
    """A row for each of ONNX Runtime's ops that has an importer."""
    importers = "".join(path.read_text() for path in (ROOT / "compiler/onnx").rglob("*.cc"))
    wanted = NOT_STANDARD | set(re.findall(r'\{"(com\.microsoft::\w+)",', importers))
    rows = []
    for schema in get_all_operator_schema():
        name = f"{schema.domain}::{schema.name}".removeprefix("::")
        if name in wanted:
            rows.append(f'{{"{name}", {schema.since_version}, {describe(schema)}}},\n')
    heading = (
        "// Written by `./dev peers -m tools.contrib_schemas`. The columns are those of OpSchema.\n"
    )
    return heading + "".join(sorted(rows))


if __name__ == "__main__":
    TABLE.write_text(table())
