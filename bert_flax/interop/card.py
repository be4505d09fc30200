"""The model card of an export."""

from bert_flax.model.config import ModelConfig

_CARD = """\
---
language: "{language}"
library_name: transformers
pipeline_tag: fill-mask
tags: [bert, bert-flax]
---

# A BERT for `{language}`

Pre-trained with bert-flax for {step:,} steps, on masked words and next sentences, by the method of
Agerri et al. (2020), "Give your Text Representation Models some Love: the Case for Basque".

It has {model.layers} layers of width {model.hidden} with {model.heads} heads, reads up to \
{model.positions} pieces, and has a cased unigram vocabulary of {pieces:,}.

```python
from transformers import pipeline

pipeline("fill-mask", model="path/to/this/folder")("... [MASK] ...")
```

Load the tokenizer with `AutoTokenizer`: it is not WordPiece, so `BertTokenizer` does not fit.
The model repeats what its corpus says, errors and prejudice included.
"""


def model_card(language: str, model: ModelConfig, pieces: int, step: int) -> str:
    return _CARD.format(language=language, model=model, pieces=pieces, step=step)
