"""The model card of an export."""

import json
import re
from typing import Any

from bert_flax.model.config import ModelConfig
from bert_flax.vocab.tokenizer import Tokenizer

_CARD = """\
---
language: "{language}"
library_name: transformers
pipeline_tag: fill-mask
tags: [{model.type}, bert-flax]
---

# A {kind} for `{language}`

Pre-trained for {step:,} steps{start} with bert-flax, which follows Agerri et al. (2020), "Give your
Text Representation Models some Love: the Case for Basque".

It has {model.layers} layers of width {model.hidden} with {model.heads} heads, reads up to \
{model.positions} pieces, and has a vocabulary of {pieces:,}.

```python
from transformers import pipeline

pipeline("fill-mask", model="path/to/this/folder")("... {mask} ...")
```

Load the tokenizer with `AutoTokenizer`: `BertTokenizer` would cut words in other places.
The model repeats what its corpus says, errors and prejudice included.

## Corpus

{corpus}
## Settings

```json
{settings}
```

## Scores

<!-- scores: the report stage rewrites what stands between these two marks -->
{no_scores}
<!-- end of scores -->
"""
NO_SCORES = "Not evaluated."
LINEAR_PART = (
    "A score with a linear part is not this encoder's alone. That part is fitted to each task, "
    "is not in this folder, and is not loaded by transformers."
)
_SCORES = re.compile(r"(<!-- scores:[^\n]*\n).*?(<!-- end of scores -->)", re.S)


def model_card(
    language: str,
    model: ModelConfig,
    tokenizer: Tokenizer,
    step: int,
    corpus: str,
    settings: dict[str, Any],
) -> str:
    """The README.md of an export. `corpus` describes the training text, in Markdown."""
    lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in settings.items())
    shown = "{\n" + ",\n".join(lines) + "\n}"
    return _CARD.format(
        language=language,
        kind="ModernBERT" if model.is_modern else "BERT",
        start=f" from `{init['model']}`" if (init := settings.get("init")) else "",
        model=model,
        pieces=tokenizer.size,
        mask=tokenizer.pieces([tokenizer.special.mask])[0],
        step=step,
        corpus=corpus,
        settings=shown,
        no_scores=NO_SCORES,
    )


def awaits_scores(card: str) -> bool:
    return any(f"\n{NO_SCORES}\n" in marks[0] for marks in _SCORES.finditer(card))


def with_scores(card: str, scores: str) -> str:
    """The card with its scores replaced. The rest is the user's to edit, and stays."""
    return _SCORES.sub(lambda marks: f"{marks[1]}\n{scores}\n{marks[2]}", card)
