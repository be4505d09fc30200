"""A model's answers in the forms that Label Studio and doccano import, for people to correct."""

from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

from tasks.inference.predictor import Predictor, Record, Unit
from tasks.kinds import Problem
from tasks.kinds.example import bracketed

Item = Sequence[tuple[Unit, Record]]  # a text, or all its sentences
Span = tuple[int, int, str, float]  # its characters, its label and its score

_LABEL = "label"
_CONTROLS = {
    Problem.TAGS: ("Labels", {}),
    Problem.CLASS: ("Choices", {"choice": "single"}),
    Problem.CLASSES: ("Choices", {"choice": "multiple"}),
    Problem.NUMBER: ("Number", {}),
}


def labelling_config(predictor: Predictor) -> str | None:
    """The XML that a Label Studio project needs, if Label Studio can show the task."""
    kind = predictor.kind
    if kind.problem not in _CONTROLS:
        return None
    tag, settings = _CONTROLS[kind.problem]
    view = ElementTree.Element("View")
    control = ElementTree.SubElement(view, tag, {"name": _LABEL, "toName": "text"} | settings)
    labels = predictor.labels
    if kind.inner_tag("type"):
        labels = sorted({label[2:] for label in labels} - {""})
    for label in labels:
        ElementTree.SubElement(control, tag.removesuffix("s"), value=label)
    for name in ("text", "text_pair")[: 1 + predictor.takes_pairs]:
        ElementTree.SubElement(view, "Text", name=name, value=f"${name}")
    ElementTree.indent(view)
    return ElementTree.tostring(view, "unicode")


def for_label_studio(item: Item) -> dict[str, Any]:
    unit, record = item[0]
    texts = _texts(unit)
    values: list[tuple[str, dict[str, Any], float]] = []
    if "tokens" in record:
        for start, end, label, score in _spans(item):
            value = {"start": start, "end": end, "text": unit.raw[start:end], "labels": [label]}
            values.append(("labels", value, score))
    elif isinstance(record.get("label"), float):
        values.append(("number", {"number": record["label"]}, record["score"]))
    elif labels := _labels(record):
        values.append(("choices", {"choices": labels}, record["score"]))
    results = [
        {"from_name": _LABEL, "to_name": "text", "type": name, "value": value, "score": score}
        for name, value, score in values
    ]
    score = min(record["score"] for _, record in item)
    prediction = {"model_version": "bert-flax", "score": score, "result": results}
    return {"data": {**unit.kept, **texts}, "predictions": [prediction]}


def for_doccano(item: Item) -> dict[str, Any]:
    unit, record = item[0]
    if "tokens" not in record:
        return {**unit.kept, **_texts(unit), "label": _labels(record)}

    def offset(place: int) -> int:  # doccano counts an emoji as two, as JavaScript does
        return len(unit.raw[:place].encode("utf-16-le")) // 2

    spans = [[offset(start), offset(end), label] for start, end, label, _ in _spans(item)]
    return {**unit.kept, **_texts(unit), "label": spans}


def _texts(unit: Unit) -> dict[str, str]:
    texts = [unit.raw] if unit.words else bracketed(unit.inputs)
    return dict(zip(("text", "text_pair"), texts, strict=False))


def _labels(record: Record) -> list[str]:
    return record["labels"] if "labels" in record else [record["label"]]


def _spans(item: Item) -> list[Span]:
    spans = []
    for unit, record in item:
        entities = record.get("entities")
        if entities is not None:
            places = [(e["start"], e["end"] - 1, e["type"], e["score"]) for e in entities]
        else:
            tags = enumerate(zip(record["tags"], record["tag_scores"], strict=True))
            places = [(place, place, tag, score) for place, (tag, score) in tags]
        words = unit.words
        spans += [(words[first].start, words[last].end, *rest) for first, last, *rest in places]
    return spans
