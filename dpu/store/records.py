"""The JSON records that describe stored things: typed, versioned and checksummed."""

import json
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import xxhash
from pydantic import BaseModel, BeforeValidator, ConfigDict, GetPydanticSchema

from dpu.errors import DamagedError, InputError
from dpu.io.place import Place
from dpu.text import redact, redact_quoted


class FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class JsonRecord(FrozenModel):
    """A JSON file that is stored with its kind, its format version and a checksum of the rest.

    Any new field raises the format: an older dpu would drop it, unseen, at its next commit.
    Its default must mean what its absence meant, which is how older formats are read.
    """

    kind: ClassVar[str]
    format: ClassVar[int]

    def encoded(self) -> bytes:
        body = {"kind": self.kind, "format": self.format, **self.model_dump(mode="json")}
        text = json.dumps({**body, "checksum": _checksum(body)}, indent=1, allow_nan=False)
        return text.encode() + b"\n"

    def write(self, place: Place, name: str) -> None:
        place.commit(name, self.encoded())

    @classmethod
    def read(cls, place: Place, name: str) -> Self:
        if (content := place.read_if_there(name)) is None:
            raise DamagedError(f"{place / name} is missing.")
        return cls.decoded(content, place / name)

    @classmethod
    def decoded(cls, content: bytes, origin: Place) -> Self:
        try:
            body = json.loads(content)
            stored = body.pop("checksum", None)
            if body["format"] > cls.format:
                raise InputError(
                    f"{origin} has {cls.kind} format {body['format']}, and this dpu reads "
                    f"up to {cls.format}; upgrade dpu."
                )
            if stored == _checksum(body) and body["kind"] == cls.kind:
                return cls.model_validate(body)
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError):
            pass
        raise DamagedError(f"{origin} is damaged: it does not match its checksum.")


def without_secrets(summary: Any) -> Any:
    """Redact the names of seeds in a summary. Formats 1 and 2 stored them with any secrets."""
    if isinstance(summary, list):
        return list(map(without_secrets, summary))
    if not isinstance(summary, dict):
        return summary
    clean = {key: without_secrets(value) for key, value in summary.items()}
    if isinstance(clean.get("unmatched_seeds"), list):
        clean["unmatched_seeds"] = list(map(redact, clean["unmatched_seeds"]))
    if isinstance(clean.get("message"), str):
        clean["message"] = redact_quoted(clean["message"])
    return clean


def without_estimated_prior(fit: Mapping[str, Any]) -> dict[str, Any]:
    """Clear a fit's estimate of the share of good pages, and its prior if that is the estimate.

    Earlier versions took one from the seeds alone, which is far too low if they were picked.
    """
    estimate, prior = fit["estimated_prior"], fit["prior"]
    is_estimated = estimate and estimate["value"] == prior
    return {**fit, "prior": None if is_estimated else prior, "estimated_prior": None}


# `Annotated[SomeTypedDict, AS_STORED]` types a field for mypy, and pydantic leaves its keys alone.
# Validating a TypedDict would reorder the keys, and drop those that it does not declare.
AS_STORED = GetPydanticSchema(lambda _, handler: handler(dict[str, Any]))
REDACTED = BeforeValidator(without_secrets)


def _checksum(body: dict[str, Any]) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(body, sort_keys=True).encode())
