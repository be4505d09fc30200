"""Print the JSON Schema of a config file, for editors.

python scripts/config_schema.py > docs/config.schema.json
"""

import json

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from bert_flax.settings import Settings, listed

# Before the config classes are made. Reading their docstrings would slow every other command.
Settings.model_config["use_attribute_docstrings"] = True

from tasks.config import SYSTEMS, Study  # noqa: E402


class AsWritten(GenerateJsonSchema):
    """A file may extend another, so it may leave any key out, or take it back with `null`."""

    ignored_warning_kinds = frozenset({"non-serializable-default", "skipped-choice"})

    def field_is_required(self, field, total):
        return False

    def field_title_should_be_set(self, schema):
        return False

    def function_before_schema(self, schema):
        described = super().function_before_schema(schema)
        if schema["function"]["function"] is listed:
            return {"anyOf": [described, described["items"]]}
        return described


def or_null(described):
    shown = {key: described.pop(key) for key in ("description", "default") if key in described}
    options = described["anyOf"] if list(described) == ["anyOf"] else [described]
    if isinstance(shown.get("default"), dict | None):  # a section's keys have their own
        shown.pop("default", None)
    null = {"type": "null"}
    return {**shown, "anyOf": [*(option for option in options if option != null), null]}


def config_schema():
    models = [(model, "validation") for model in (Study, *SYSTEMS.values())]
    sections = models_json_schema(models, schema_generator=AsWritten)[1]["$defs"]
    sections["Study"]["properties"]["extends"] = {
        "type": "string",
        "description": "Another config to start from.",
    }
    for section in sections.values():
        section["properties"] = {
            key: or_null(value) for key, value in section["properties"].items()
        }
    for named in ("tasks", "systems"):
        entries = sections["Study"]["properties"][named]["anyOf"][0]
        entries["additionalProperties"] = or_null(entries["additionalProperties"])
    sections["System"] = {"anyOf": [{"$ref": f"#/$defs/{s.__name__}"} for s in SYSTEMS.values()]}
    sections["InitConfig"] = {"anyOf": [sections["InitConfig"], {"type": "string"}]}
    top = sections.pop("Study") | {"title": "A bert-flax config"}
    return {"$schema": AsWritten.schema_dialect, **top, "$defs": sections}


if __name__ == "__main__":
    print(json.dumps(config_schema(), indent=1, ensure_ascii=False))
