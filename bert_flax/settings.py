"""What every config class is made of."""

import importlib.util
import os
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    PrivateAttr,
    ValidationError,
    WithJsonSchema,
    field_validator,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from bert_flax import hub_files
from bert_flax.errors import install_command, suggestion
from bert_flax.files import Path

T = TypeVar("T")
# A setting that is recorded, so that a stored run keeps it, but that is no key of the manual.
Internal = Annotated[T, SkipJsonSchema()]


class Settings(BaseModel):
    """Frozen, with unknown keys refused."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        # `null` has done its work by now, if it was to switch off a recipe's value.
        given = {key: value for key, value in given.items() if value is not None}
        for key in given:
            if key not in cls.model_fields:
                raise refusal(str(key), f"unknown key. {suggestion(str(key), cls.model_fields)}")
        return given

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_not_one(cls, value: Any, info: Any) -> Any:
        annotation = cls.model_fields[info.field_name].annotation
        if isinstance(value, bool) and "bool" not in str(annotation):
            raise ValueError(f"{str(value).lower()} is not a value that this key takes")
        return value

    def recorded(self) -> dict[str, Any]:
        """What a stage records: every setting that decides the result, with the value in use."""
        return self.model_dump(mode="json")


def refusal(key: str, message: str) -> ValidationError:
    """The error for a model validator to raise, so that it points at one dotted key."""
    error: Any = {"type": "value_error", "loc": tuple(key.split(".")), "ctx": {"error": message}}
    return ValidationError.from_exception_data("settings", [error | {"input": None}])


def by_type(what: str, classes: Mapping[str, type[Settings]]) -> BeforeValidator:
    """A validator for an entry whose `type` key says which class reads its other keys."""

    def read(given: Any) -> Settings:
        if not isinstance(given, dict):
            raise ValueError(f"expected keys and values, as in {{type: {next(iter(classes))}}}")
        if (kind := str(given.get("type", ""))) not in classes:
            problem = f"there is no {what} `{kind[:40]}`" if kind else "this key is required"
            raise refusal("type", f"{problem}. {suggestion(kind, classes)}")
        return classes[kind].model_validate(given)

    return BeforeValidator(read)


def unrecorded(default: Any = ..., **limits: Any) -> Any:
    """A field that stays out of fingerprints, so that changing it makes nothing stale."""
    return Field(default, exclude=True, **limits)


class Written(str):
    """A string from a config, which remembers where the user wrote it."""

    folder: Path
    place: str


def resolve(value: Any) -> Path:
    """A relative path starts from the file that names it, or else from the working directory."""
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise ValueError("expected a path")
    text = os.path.expanduser(value)
    if text.startswith("gs://"):
        if not importlib.util.find_spec("gcsfs"):
            raise ValueError(
                f"gs:// paths need gcsfs. In the bert-flax folder, run `{install_command('tpu')}`"
            )
        return Path(text)
    if "://" in text:
        raise ValueError("only local and gs:// paths are read here; download this first")
    return Path(os.path.abspath(Path(getattr(value, "folder", ".")) / text))


def text_path(value: Any) -> Path:
    """Raw text may also be on the Hugging Face hub."""
    if isinstance(value, str | os.PathLike) and hub_files.is_on_hub(os.fspath(value)):
        hub_files.Address.of(os.fspath(value))
        return Path(os.fspath(value))
    return resolve(value)


def folder_or_hub_name(value: Any) -> str:
    path = resolve(value)
    if path.exists() or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", os.fspath(value)):
        return os.fspath(path)
    return str(value)


ModelName = Annotated[
    str,
    BeforeValidator(folder_or_hub_name),
    # A folder is known by its files' checksums, so that moving it makes nothing stale.
    PlainSerializer(lambda name: "a folder" if is_folder(name) else name),
]


def is_folder(name: str) -> bool:
    """`ModelName` makes local paths absolute, so anything else is a hub name."""
    return name.startswith("gs://") or os.path.isabs(name)


class ModelChoice(Settings):
    """Settings that may name a model on the Hugging Face hub."""

    model: ModelName | None = None
    revision: str | None = Field(None, pattern=r"^\w[\w./-]*$", coerce_numbers_to_str=True)
    """A branch, tag or commit of a hub model. The run records the commit at first use, and keeps
    it."""

    _commit: str | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _has_revisions(self) -> Self:
        if self.revision and not self.is_on_hub:
            raise refusal("revision", "this is for a `model` on the Hugging Face hub")
        return self

    @property
    def is_on_hub(self) -> bool:
        return bool(self.model and not is_folder(self.model))

    @property
    def commit(self) -> str | None:
        return self._commit

    @property
    def pinned_model(self) -> str | None:
        """The model's folder, or its hub name with what is known of its version, as NAME@COMMIT."""
        version = self._commit or self.revision
        return f"{self.model}@{version}" if version else self.model

    def pin(self, commit: str) -> None:
        self._commit = commit


def listed(given: Any) -> Any:
    """The value as a list, for a key that takes one value or a list."""
    return given if isinstance(given, list | tuple) else [given]


def _plain_name(name: str) -> str:
    if not (name[:1].isalnum() and all(c.isalnum() or c in "-_+" for c in name)):
        raise ValueError("a name becomes a folder, so use only letters, digits, -, _ and +")
    return name


UserPath = Annotated[Path, PlainValidator(resolve), WithJsonSchema({"type": "string"})]
TextPath = Annotated[Path, PlainValidator(text_path), WithJsonSchema({"type": "string"})]
Name = Annotated[str, Field(max_length=100), AfterValidator(_plain_name)]
Share = Annotated[float, Field(ge=0, lt=1)]


def flattened(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested settings by dotted key. A list of sections goes by their numbers."""
    for key, value in values.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            value = dict(enumerate(value))
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
