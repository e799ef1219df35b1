"""Writes compiler/onnx/schema_table.inc from the schemas of the installed onnx package."""

from onnx import defs

from tools.cases import ROOT

TABLE = ROOT / "compiler/onnx/schema_table.inc"
DOMAINS = {"": "", "ai.onnx.ml": "ai.onnx.ml::"}
UNBOUNDED = 2**31 - 1


def type_name(attribute: defs.OpSchema.Attribute) -> str:
    return str(attribute.type).removeprefix("AttrType.").lower()


def describe(schema: defs.OpSchema) -> str:
    counts = ("kAny" if n == UNBOUNDED else str(n) for n in (schema.max_input, schema.max_output))
    attributes = " ".join(
        f"{name}{'!' if attribute.required else ':'}{type_name(attribute)}"
        for name, attribute in sorted(schema.attributes.items())
    )
    return f'{", ".join(counts)}, "{attributes}"'


def table() -> str:
    """A row for each opset in which an op appeared, or changed its attributes or its counts."""
    versions = sorted(
        (DOMAINS[schema.domain] + schema.name, schema.since_version, describe(schema))
        for schema in defs.get_all_schemas_with_history()
        if schema.domain in DOMAINS
    )
    lines = ["// Written by `python -m tools.onnx_schemas`. The columns are those of OpSchema."]
    previous = None
    for op, since, description in versions:
        if (op, description) != previous:
            lines.append(f'{{"{op}", {since}, {description}}},')
        previous = op, description
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    TABLE.write_text(table())
