"""What the OpenAPI schema says of requests and responses."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from tasks.kinds import Kind
from tasks.serving.http import intake
from tasks.serving.predictor import Predictor

DESCRIPTION = (
    f"A request may have {intake.TEXTS:,} texts and {intake.BODY_BYTES:,} bytes. The queue holds "
    f"{intake.QUEUE_REQUESTS} requests and {intake.QUEUE_BYTES:,} bytes. [Try the model](./)."
)
_REFUSALS = {
    400: "The body is not JSON in UTF-8.",
    403: "The request names another host, or comes from another site's page.",
    408: "The body was too slow to arrive.",
    413: "The body has too many bytes or texts.",
    422: "The body, or one of its items, has the wrong form.",
    503: "The queue is full. Try again after the seconds in `Retry-After`.",
}


class PredictRequest(BaseModel):
    texts: list[str | list[str] | dict[str, Any]] = Field(
        max_length=intake.TEXTS,
        description="Each is a raw text, a list of a pair's two texts or of a sentence's words, "
        'or a record such as {"text": ...}.',
    )


class Entity(BaseModel):
    text: str
    type: str
    start: int = Field(description="Its first word, counted from 0 in `tokens`.")
    end: int = Field(description="The word after its last.")
    char_start: int = Field(
        description="Where it starts in the text that was sent, in code points."
    )
    char_end: int = Field(description="The code point after its last.")
    score: float = Field(ge=0, le=1, description="The probability that it is right.")


class Record(BaseModel):
    index: int = Field(description="The item that it is from, counted from 0 in `texts`.")
    score: float = Field(ge=0, le=1, description="The probability that the answer is right.")


class SentenceRecord(Record):
    """There is one for each sentence of a text."""

    tokens: list[str]
    tags: list[str]
    tag_scores: list[float] = Field([], description="In tagging, the probability of each tag.")
    entities: list[Entity] = Field([], description="If the model finds entities.")


class TreeRecord(Record):
    """There is one for each sentence of a text. Each list has an entry for each word."""

    tokens: list[str]
    upos: list[str]
    feats: list[str]
    lemmas: list[str]
    heads: list[int] = Field(description="Words count from 1, and 0 is the root.")
    deprels: list[str]
    arc_scores: list[float] = Field(description="The probability of each head with its relation.")


class TextRecord(Record):
    """There is one for each text or pair that is not blank."""

    text: str
    text_pair: str | None = None
    label: str | float | None = Field(None, description="A class, or a number in regression.")
    labels: list[str] = Field([], description="In place of `label`, if a text may have several.")
    label_scores: list[float] = Field([], description="The probability of each of the `labels`.")
    margin: float | None = Field(
        None,
        description="In regression, a number counts as right if its error is within this.",
    )


class SpanPairRecord(TextRecord):
    """The offsets count code points. In a pair, the second span is in `text_pair`."""

    span1_text: str
    start1: int
    end1: int
    span2_text: str
    start2: int
    end2: int


class SentencePredictions(BaseModel):
    predictions: list[SentenceRecord]


class TextPredictions(BaseModel):
    predictions: list[TextRecord]


class TreePredictions(BaseModel):
    predictions: list[TreeRecord]


class SpanPairPredictions(BaseModel):
    predictions: list[SpanPairRecord]


class Error(BaseModel):
    detail: str = Field(description="What is wrong, and what to do.")


class Health(BaseModel):
    status: Literal["ok"]


class Model(BaseModel):
    kind: str = Field(description="The kind of task, such as `entities`.")
    labels: list[str]
    language: str
    labels_words: bool = Field(description="Whether it labels each word, or a whole text.")
    takes_pairs: bool


def predict_route(predictor: Predictor) -> dict[str, Any]:
    """The arguments with which FastAPI describes `POST /predict` for this predictor."""
    item = predictor.example if predictor.takes_pairs else predictor.example[0]
    content = {"schema": PredictRequest.model_json_schema(), "example": {"texts": [item]}}
    return {
        "response_model": _response(predictor.kind),
        "responses": {n: {"model": Error, "description": why} for n, why in _REFUSALS.items()},
        "openapi_extra": {
            "requestBody": {"required": True, "content": {"application/json": content}}
        },
    }


def _response(kind: Kind) -> type[BaseModel]:
    if kind.labels_words:
        return TreePredictions if kind.has_trees else SentencePredictions
    return SpanPairPredictions if kind.marks_spans else TextPredictions
