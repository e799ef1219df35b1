"""What a session tells of its model. All of it comes from the executable."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

Shape = list[int | str | None]

NO_VERSION = 2**63 - 1
# Before this, a model had to list every initializer as an input.
FIRST_IR_WITH_DEFAULTS = 4


@dataclass(frozen=True, repr=False)
class NodeArg:
    """An input or output. A shape of unknown rank is empty, like a scalar's."""

    name: str
    type: str
    _shape: tuple[int | str | None, ...]

    @property
    def shape(self) -> Shape:
        """A new list each time, since programs write their own sizes into it."""
        return list(self._shape)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


@dataclass
class ModelMetadata:
    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = NO_VERSION
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


def refined(declared: Shape | None, inferred: Shape | None, labels: set[Any]) -> Shape:
    """Fills in an output's shape from the compiler's, but for labels that the inputs lack."""
    if inferred is None or (declared is not None and len(declared) != len(inferred)):
        return declared or []
    return [
        found if isinstance(found, int) or (said is None and found in labels) else said
        for said, found in zip(declared or [None] * len(inferred), inferred, strict=True)
    ]


class Description:
    def __init__(self, metadata: Mapping[str, Any], sizes: Mapping[str, int]) -> None:
        """`metadata` is an executable's, and `sizes` fixes the axes with those names."""

        def node(port: Mapping[str, Any], shape: Shape | None) -> NodeArg:
            fixed = [
                sizes.get(axis, axis) if isinstance(axis, str) else axis for axis in shape or []
            ]
            return NodeArg(port["name"], port["type"], tuple(fixed))

        self.inputs = [node(port, port["shape"]) for port in metadata["inputs"]]
        self.initializers = [
            node(port, port["shape"])
            for port in metadata["initialized_inputs"]
            if metadata["ir_version"] >= FIRST_IR_WITH_DEFAULTS
        ]
        labels = {axis for port in metadata["inputs"] for axis in port["shape"] or []}
        self.outputs = [
            node(port if port["type"] else found, refined(port["shape"], found["shape"], labels))
            for port, found in zip(metadata["outputs"], metadata["compiled_outputs"], strict=True)
        ]
        self.model = ModelMetadata(
            metadata["producer"],
            metadata["graph_name"],
            metadata["domain"],
            metadata["description"],
            metadata["graph_description"],
            NO_VERSION if metadata["version"] is None else metadata["version"],
            metadata["properties"],
        )
