"""The scenario format as a JSON Schema, generated from the types that files load into."""

from typing import Any

import msgspec

from feedmesh.actors.settings import Seconds, Settings
from feedmesh.actors.settings.document.converter import get_fields
from feedmesh.sim.checks import GUARANTEES
from feedmesh.sim.scenario.extra_fault import ExtraFault
from feedmesh.sim.scenario.load import MAX_NODES, Network, NodeKeys, ScenarioFile
from feedmesh.sim.scenario.node_limits import NodeLimits
from feedmesh.sim.scenario.scalars import serialize_duration
from feedmesh.sim.scenario.setup import AgentScript
from feedmesh.sim.scenario.steps import ALL, VERBS, Latency, Offset, Step
from feedmesh.sim.trace.records import ConsumerScript

Schema = dict[str, Any]

_DURATION = r"(\d+(\.\d+)?|(\d+(\.\d+)? *(ms|[dhms]) *)+)"
_SCALARS: dict[type, Schema] = {
    Seconds: {"pattern": f"^{_DURATION}$", "minimum": 0, "examples": ["250ms", "10s", "5m", "1h30m"]},
    Offset: {"pattern": f"^[+-]?{_DURATION}$", "examples": ["1h", "-30s"]},
    Latency: {"pattern": rf"^{_DURATION}(\.\.{_DURATION})?$", "examples": ["10ms", "5ms..20ms"]},
}
# A node may be named `1`.
_NAME: Schema = {"type": ["string", "number"]}


def build_scenario_schema() -> Schema:
    definitions: Schema = {}
    for struct in (
        Settings,
        NodeKeys,
        AgentScript,
        ConsumerScript,
        Network,
        NodeLimits,
        ExtraFault,
        *VERBS.values(),
    ):
        _build_type_schema(msgspec.inspect.type_info(struct), definitions)

    agent = definitions["AgentSettings"]["properties"]
    del agent["command"]
    agent |= definitions.pop("AgentScript")["properties"]
    definitions["AgentSettings"] = {"anyOf": [definitions["AgentSettings"], {"const": False}]}  # removes it
    definitions["Peer"]["required"] = ["name"]  # the URL is generated
    definitions["Settings"]["properties"] |= definitions.pop("NodeKeys")["properties"]
    definitions["Settings"]["properties"]["consumers"] = _build_mapping_schema(_build_ref("ConsumerScript"))
    for step_name in ("Restart", "Configure"):
        definitions[step_name]["properties"]["set"] = _build_ref("Settings")
    definitions["Step"] = _build_step_schema(definitions)

    guarantees = _build_array_schema({"enum": list(GUARANTEES)})
    count = {"type": "integer", "minimum": 1, "maximum": MAX_NODES}
    properties = {
        "name": _NAME,
        "about": {"type": "string", "description": "What the reader should learn from this run."},
        "seed": {"type": "integer", "description": "The seed of every random choice in the run."},
        "defaults": _build_ref("Settings") | {"description": "Settings for every node."},
        "network": _build_ref("Network"),
        "limits": _build_ref("NodeLimits"),
        "nodes": {
            "anyOf": [count, _build_array_schema(_NAME), _build_mapping_schema(_build_ref("Settings"))]
        },
        "steps": _build_array_schema(_build_ref("Step")),
        "judge": _build_array_schema(_NAME)
        | {"description": "The nodes on which the guarantees are checked."},
        "violates": {
            "anyOf": [guarantees, _build_mapping_schema(guarantees)],
            "description": "Guarantees that the run must violate.",
        },
        "extraFault": _build_ref("ExtraFault") | {"description": "One fault at an exact instant."},
    }
    required = [key for key, field in get_fields(ScenarioFile).items() if field.required]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "feedmesh scenario",
        **_build_object_schema({key: properties[key] for key in get_fields(ScenarioFile)}, required),
        "$defs": definitions,
    }


def _build_step_schema(definitions: Schema) -> Schema:
    verbs = {}
    for verb, step in VERBS.items():
        variants = [_build_ref(step.__name__)]
        if step.shorthand_field:
            variants.append(
                {"const": ALL}
                if verb == "heal"
                else definitions[step.__name__]["properties"][step.shorthand_field]
            )
        verbs[verb] = {"description": step.__doc__, "anyOf": variants}
    shared = {key: definitions["Wait"]["properties"][key] for key in get_fields(Step)}
    return _build_object_schema(verbs | shared, []) | {"oneOf": [{"required": [verb]} for verb in VERBS]}


def _build_type_schema(type_info: msgspec.inspect.Type, definitions: Schema) -> Schema:
    """Return the schema of `type_info`, and add the structs that it uses to `definitions`.

    `msgspec.json.schema` is too strict for the YAML loader, which accepts `a:` as empty and `1` as a name.
    """
    types = msgspec.inspect
    match type_info:
        case types.StructType(cls=cls) | types.NamedTupleType(cls=cls) | types.CustomType(cls=cls) if (
            cls in _SCALARS
        ):
            return {"type": ["string", "number"], **_SCALARS[cls]}
        case types.StructType(cls=cls) if cls is Step:
            return _build_ref("Step")
        case types.StructType(cls=cls):
            required = [field.encode_name for field in type_info.fields if field.required]
            properties = {
                f.encode_name: _build_type_schema(f.type, definitions) | _build_default(f.default)
                for f in type_info.fields
            }
            definitions[cls.__name__] = _build_object_schema(properties, required)
            return _build_ref(cls.__name__)
        case types.UnionType():
            variants = [
                _build_type_schema(variant, definitions)
                for variant in type_info.types
                if not isinstance(variant, types.NoneType)
            ]
            return variants[0] if len(variants) == 1 else {"anyOf": variants}
        case types.VarTupleType():
            return _build_array_schema(_build_type_schema(type_info.item_type, definitions))
        case types.DictType():
            return _build_mapping_schema(_build_type_schema(type_info.value_type, definitions))
        case types.LiteralType():
            return {"enum": list(type_info.values)}
        case types.IntType():
            bounds = {"minimum": type_info.ge, "maximum": type_info.le}
            return {"type": "integer", **{key: bound for key, bound in bounds.items() if bound is not None}}
        case types.BoolType():
            return {"type": "boolean"}
        case types.StrType():
            return _NAME
    return {}


def _build_default(value: object) -> Schema:
    if isinstance(value, Seconds):
        return {"default": serialize_duration(value)}
    return {"default": value} if isinstance(value, str | int) else {}


def _build_object_schema(properties: Schema, required: list[str]) -> Schema:
    schema = {"type": "object", "required": required} if required else {"type": ["object", "null"]}
    return schema | {"properties": properties, "additionalProperties": False}


def _build_mapping_schema(value: Schema) -> Schema:
    return {"type": ["object", "null"], "additionalProperties": value}


def _build_array_schema(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def _build_ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}
