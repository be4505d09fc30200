"""The text of model cards, for a pre-trained encoder and for a system fitted to a task."""

import json
import re
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from bert_flax.interop.card import NO_SCORES, CardScores, language_name
from bert_flax.model.config import ModelConfig
from bert_flax.vocab.tokenizer import Tokenizer
from tasks.data.catalogue import benchmark_named
from tasks.data.task import TaskConfig
from tasks.kinds import Kind
from tasks.kinds.kind import Scores
from tasks.report.pages import markdown
from tasks.report.parts import (
    UNSCORED,
    Heading,
    Paragraph,
    Part,
    Rows,
    Table,
    counted,
    in_prose,
    linear_note,
    metric_name,
    mixes_in_linear,
    spread,
    visible,
)

# The part of a card that shows its model at work in transformers' `pipeline`.
#
# An example's text is a placeholder: a card is published, and a task's items may not be.

_OPENING = """\
## Use

```python
from transformers import pipeline

model = "."  # this folder, or its name on the hub
"""
_FILL_MASK = """\
fill = pipeline("fill-mask", model=model)

for guess in fill({text}):
    print(guess["token_str"], guess["score"])
```

Load the tokenizer with `AutoTokenizer`: `BertTokenizer` would cut words in other places.
"""
_WORDS = """\
tagger = pipeline("token-classification", model=model, ignore_labels=[])


def predict(words):
    word_ids = tagger.tokenizer(words, is_split_into_words=True, verbose=False).word_ids()
    if len(word_ids) > {length} and (half := len(words) // 2):  # the pipeline would drop the rest
        return predict(words[:half]) + predict(words[half:])
    labels = {{}}  # a word's label is that of its first piece
    for piece in tagger([words], is_split_into_words=True)[0]:
        labels.setdefault(word_ids[piece["index"]], piece["entity"])
    return [(words[number], label) for number, label in labels.items()]


print(predict(["Your", "words", "go", "here", "."]))
```

Give it one sentence at a time, cut into words as the training data was. The pipeline's
`aggregation_strategy` guesses where words end, and so can give other labels. So can a sentence of
more than {length} pieces, which bert-flax divides in other places.
"""
_TEXTS = """\
classifier = pipeline("text-classification", model=model, function_to_apply="{function}")


def predict({arguments}):
    scores = classifier([{item}], top_k=None, truncation=True)[0]
    return {answer}


print(predict({texts}))
```

The pipeline reads only the first {length} pieces. bert-flax reads a longer text to its end, and so
can give another answer for it.
"""
_ENCODER = """\
## Use

```python
from transformers import AutoModel, AutoTokenizer

model = "."  # this folder, or its name on the hub
pieces = AutoTokenizer.from_pretrained(model)("Your text goes here.", return_tensors="pt")
print(AutoModel.from_pretrained(model)(**pieces).last_hidden_state)
```
"""


def pipeline_tag(kind: Kind) -> str:
    return "token-classification" if kind.labels_words else "text-classification"


def fill_mask_example(mask: str) -> str:
    text = json.dumps(f"Your text goes {mask}.", ensure_ascii=False)
    return _OPENING + _FILL_MASK.format(text=text)


def task_example(kind: Kind, has_pairs: bool, length: int) -> str:
    if kind.marks_spans:
        return _ENCODER
    if kind.labels_words:
        return _OPENING + _WORDS.format(length=length)
    if not kind.has_classes:
        function, answer = "none", 'scores[0]["score"]  # the number, on the task\'s scale'
    elif kind.several_labels:
        function, answer = "sigmoid", '[one["label"] for one in scores if one["score"] > 0.5]'
    else:
        function, answer = "softmax", 'scores[0]["label"]  # the likeliest comes first'
    return _OPENING + _TEXTS.format(
        function=function,
        answer=answer,
        length=length,
        arguments="text, text_pair" if has_pairs else "text",
        item='{"text": text, "text_pair": text_pair}' if has_pairs else "text",
        texts='"Your first text.", "Your second text."' if has_pairs else '"Your text goes here."',
    )


_PRETRAINED = """\
# A {kind} for `{language}`

Pre-trained for {step:,} steps{start} with bert-flax, which follows Agerri et al. (2020), "Give your
Text Representation Models some Love: the Case for Basque".

It has {layers} of width {model.hidden} with {heads}, reads up to {model.positions} pieces, and \
has a vocabulary of {pieces:,}.
It repeats what its corpus says, errors and prejudice included.

{example}
## Corpus

{corpus}
## Settings

```json
{settings}
```
"""
_LINEAR_PART = (
    "A score with a linear part is not this encoder's alone. That part is fitted to each task, "
    "is not in this folder, and is not loaded by transformers."
)
_MOST_LABELS = 50


class CardTask(NamedTuple):
    name: str
    config: TaskConfig
    note: str | None

    @property
    def title(self) -> str:
        return self.config.benchmark or self.name

    @property
    def on_hub(self) -> tuple[str, str] | None:
        """The hub's name for the data set, and for the part of it that this task is."""
        return benchmark_named(self.config.benchmark).on_hub if self.config.benchmark else None


def pretrained_text(
    language: str,
    model: ModelConfig,
    tokenizer: Tokenizer,
    step: int,
    corpus: str,
    settings: Mapping[str, Any],
) -> str:
    """The card of a pre-trained encoder. `corpus` describes the training text, in Markdown."""
    lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in settings.items())
    return _PRETRAINED.format(
        language=language,
        kind="ModernBERT" if model.is_modern else "BERT",
        start=f" from {_code(init['model'])}" if (init := settings.get("init")) else "",
        layers=counted(model.layers, "layer"),
        heads=counted(model.heads, "head"),
        model=model,
        pieces=tokenizer.size,
        step=step,
        example=fill_mask_example(tokenizer.pieces([tokenizer.special.mask])[0]),
        corpus=corpus,
        settings="{\n" + ",\n".join(lines) + "\n}",
    )


def pretrained_scores(name: str, fits: Sequence[tuple[CardTask, Rows, str | None]]) -> CardScores:
    """The encoder's scores. `fits` has the task, seeds and any teacher of each fine-tuning."""
    rows, notes, metrics = [], [], dict[str, list[dict[str, Any]]]()
    for task, seeds, teacher in fits:
        metric, fitted = task.config.kind.headlines[0], seeds[0]["system"]
        if teacher:
            fitted += f", taught by {teacher}"
        if mixes_in_linear(seeds):
            fitted += ", with a linear part"
            notes.append(linear_note(seeds, task.config.kind) or "")
        scores = [run["test"][metric] for run in seeds]
        shown = [metric_name(metric), spread(scores), str(len(seeds))]
        rows.append([fitted, task.title, *shown, task.note or ""])
        about = f"fine-tuned as {fitted}, {counted(len(seeds), 'seed')}"
        metrics.setdefault(task.name, []).append(_metric(metric, statistics.mean(scores), about))
    if not rows:
        return NO_SCORES
    table = Table(["Fine-tuned as", "Test set", "Score", "Mean ± deviation", "Seeds", ""], rows)
    text = markdown([table, *map(Paragraph, [_LINEAR_PART, *notes] if notes else [])])
    tasks = {task.name: task for task, _, _ in fits}
    results = [_result(tasks[task], "test", found) for task, found in metrics.items()]
    return CardScores(text, [{"name": name, "results": results}])


def fit_opening(language: str, task: CardTask, origin: str, labels: Sequence[str]) -> str:
    """The title and first paragraphs. `origin` says, in plain text, how the model was made."""
    title = f"A model for {task.title} in {language_name(language)}"
    parts: list[Part] = [Heading(title, 1), Paragraph(origin)]
    if labels:
        rest = len(labels) - _MOST_LABELS
        shown = [*labels[:_MOST_LABELS], *([f"{rest:,} more"] if rest > 0 else [])]
        what = "relations" if task.config.kind.has_trees else "labels"
        parts.append(Paragraph(f"Its {what} are {in_prose(shown)}."))
    return markdown(parts)


def lost_in_transformers(parts: Sequence[str], system: str, task: str) -> str:
    """A section that warns that transformers does not load these `parts` of the system."""
    warning = Paragraph(
        f"The whole model also has {in_prose(parts)}, which transformers does not load. The "
        "example below runs the encoder alone, so its answers can differ from the whole model's. "
        "The scores below show what that costs. This writes a folder that runs the whole model:"
    )
    return _left_out(warning, system, task)


def only_tags_in_transformers(system: str, task: str) -> str:
    warning = Paragraph(
        "transformers loads this folder as a UPOS tagger, which reads only each word's first "
        "piece. It gives no features, lemmas or trees, and its tags can differ from the whole "
        "model's: the scores below have both. This writes a folder that runs the whole model:"
    )
    return _left_out(warning, system, task)


def only_encoder_in_transformers(system: str, task: str) -> str:
    warning = Paragraph(
        "transformers has no classifier over two spans. It loads only the encoder from this "
        "folder, and so gives no labels. This writes a folder that runs the whole model:"
    )
    return _left_out(warning, system, task)


def _left_out(warning: Paragraph, system: str, task: str) -> str:
    # Names hold only letters, digits, -, _ and +, which need no quotes.
    command = f"bert-flax bundle CONFIG {system} {task} --output DIR"
    return f"## What transformers leaves out\n\n{markdown([warning])}\n```sh\n{command}\n```\n"


def fit_scores(
    name: str, task: CardTask, row: Mapping[str, Any], model: str, variants: Mapping[str, Scores]
) -> CardScores:
    """The scores of a fitted `model`, from its `row` of results.json.

    `variants` has the dev scores of other forms of the model, by their names.
    """
    kind = task.config.kind
    found = [("test", model, row["test"]), ("dev", model, row["dev"])]
    found += [("dev", variant, scores) for variant, scores in variants.items()]
    rows, metrics = [], dict[str, list[dict[str, Any]]]()
    for split, form, scores in found:
        shown = (
            f"{scores[metric]:.2f}" if metric in scores else UNSCORED for metric in kind.metrics
        )
        rows.append([form, split, *shown])
        about, known = form if variants else "", (m for m in kind.metrics if m in scores)
        metrics.setdefault(split, []).extend(_metric(m, scores[m], about) for m in known)
    headers = ["Model", f"Split of {task.title}", *map(metric_name, kind.metrics)]
    notes = [f"The scores are out of 100, and are those of seed {row['seed']} alone.", task.note]
    table = Table(headers, rows, range(2, len(headers)))
    text = markdown([table, *map(Paragraph, filter(None, notes))])
    results = [_result(task, split, some) for split, some in metrics.items()]
    return CardScores(text, [{"name": name, "results": results}])


def terms(base: str | None, task: CardTask | None = None) -> str:
    """A note that the terms of the base model and of the data apply, besides the licence."""
    model = f"the base model, {base}, and of " if base else ""
    lines = [f"Whatever this model's licence, the terms of {model}the training data apply too."]
    if task and task.config.benchmark:
        benchmark = benchmark_named(task.config.benchmark)
        lines.append(f"Data: {task.title}. {benchmark.citation} Licence: {benchmark.licence}.")
    return markdown(map(Paragraph, lines))


def _code(name: str) -> str:
    """Inline code, between more backticks than the name has in a row."""
    ticks = max(re.findall("`+", name), default="")
    return f"`{ticks} {visible(name)} {ticks}`" if ticks else f"`{visible(name)}`"


def _metric(metric: str, value: float, about: str) -> dict[str, Any]:
    name = f"{metric_name(metric)}: {about}" if about else metric_name(metric)
    return {"type": metric, "name": name, "value": round(value, 2)}


def _result(task: CardTask, split: str, metrics: list[dict[str, Any]]) -> dict[str, Any]:
    # The hub requires a `type`, and links it to the data set of that name.
    source, part = task.on_hub or ("unknown", task.name)
    split = "validation" if split == "dev" else split
    return {
        "task": {"type": pipeline_tag(task.config.kind)},
        "dataset": {"name": task.title, "type": source, "config": part, "split": split},
        "metrics": metrics,
    }
