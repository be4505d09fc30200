"""The commented config that `init` prints."""

import json
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import pydantic

from bert_flax.errors import UserError
from bert_flax.files import Path
from bert_flax.parallel import cores
from classic_embeddings import extra
from tasks.starter.sizing import Machine, bert_size
from tasks.starter.survey import Surveyed, survey
from tasks.study.config import language_code

_CORPUS = """\
# Written by `bert-flax init` for about {words:,} words, on {machine}.
# Save it as mine.yaml. Start with `bert-flax run mine.yaml corpus`, and read the report that it
# names. Then `bert-flax run mine.yaml` builds the rest. docs/config-keys.md has every key.
language: {language}
output: {output}

corpus:
  sources:  # `weight: 2` on one has every model read it twice in an epoch
{sources}
  held_out: {held_out}  # the share of documents that only measure loss
  # clean: {{language: false}}  # each filter can be turned off
  # sentences: {{abbreviations: [prof, dr], ordinals: true}}  # full stops that end no sentence
"""
_BERT = """\
vocab: {{size: {size.pieces}, lossless: true}}  # the whole alphabet, and bytes for anything else

# As a guess, {size.hours:.1f} hours here. The paper has 12 layers of 768, for 1,000,000 steps.
# This is its recipe, with Adam's bias correction added.
# docs/less-compute.md has two that reach a better model far sooner.
bert:{examples}
  model: {{layers: {size.layers}, hidden: {size.hidden}, heads: {heads}}}
  batch_size: {size.batch_size}
  phases:
    - {{length: 128, steps: {size.steps}}}
    - {{length: 512, steps: {long_steps}, batch_size: {long_batch}}}
  optimizer: {{learning_rate: {size.learning_rate}, warmup_steps: {warmup}, bias_correction: true}}
"""
_CLASSIC = """\
fasttext: {{dim: {dim}, buckets: {buckets}, min_count: {min_count}}}
flair: {{hidden: {hidden}, batch_size: {batch_size}, epochs: {epochs}}}
"""
_TASKS = """\
# To compare models, add your labelled data (docs/formats.md) and the systems to fit to it.
# tasks:
#   ner: {kind: entities, train: ner/train.tsv, test: ner/test.tsv}
#   topic: {kind: classification, train: topic/train.jsonl, test: topic/test.jsonl}
# systems:
#   bert: {type: bert, learning_rate: 3e-4}  # a small model needs more than the default
#   mbert: {type: bert, model: google-bert/bert-base-multilingual-cased}
#   tfidf: {type: tfidf}
#   perceptron: {type: perceptron}
# seeds: 3
"""
_NO_DOCUMENTS = """
  # Too few of this text's documents have several sentences, so BERT cannot learn which follows
  # which. If that is wrong, put a blank line between documents, and run `init` again.
  examples: packed"""


def starter_config(paths: Sequence[Path], language: str, flags: Mapping[str, Any]) -> str:
    """`flags` are settings for every source."""
    try:
        language = language_code(language)
        found = survey(paths, language, flags)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        reason = first.get("ctx", {}).get("error", first["msg"])
        raise UserError(f"--{first['loc'][0]}: {reason}.") from None
    except ValueError as error:
        raise UserError(f"--language: {error}.") from None
    device, words = jax.devices()[0], sum(source.words for source in found)
    machine = Machine(device.platform, jax.device_count(), cores(), device.device_kind)
    is_cpu = machine.platform == "cpu"
    head = _CORPUS.format(
        words=int(float(f"{words:.2g}")),
        machine=f"{machine.cores} CPU cores" if is_cpu else f"{machine.devices} × {machine.kind}",
        language=json.dumps(language),
        output=f"runs/{language}",
        sources="\n".join(f"    - {_entry(source)}" for source in found),
        held_out=float(f"{min(0.1, max(0.002, 30_000 / words)):.1g}"),
    )
    return "\n".join(
        [head, _bert(found, words, machine, language), _classic(words, machine), _TASKS]
    )


def _entry(source: Surveyed) -> str:
    pairs = (f"{k}: {json.dumps(v, ensure_ascii=False)}" for k, v in source.settings.items())
    return f"{{{', '.join(pairs)}}}"


def _bert(found: list[Surveyed], words: int, machine: Machine, language: str) -> str:
    sample = [document for source in found for document in source.sample]
    size = bert_size(sample, words, machine, language)
    return _BERT.format(
        size=size,
        examples="" if _has_pairs(found, words) else _NO_DOCUMENTS,
        heads=size.hidden // 64,
        long_steps=size.steps // 9,
        long_batch=size.batch_size // 4,
        warmup=min(10_000, size.steps // 10),
    )


def _has_pairs(found: list[Surveyed], words: int) -> bool:
    def connected_share(sample: list[list[str]]) -> float:
        return sum(len(one) for one in sample if len(one) > 1) / sum(map(len, sample))

    sample = [document for source in found for document in source.sample]
    is_all = words <= sum(sentence.count(" ") + 1 for document in sample for sentence in document)
    if is_all and sum(len(document) > 1 for document in sample) < 4:
        return False
    return sum(source.words * connected_share(source.sample) for source in found) >= 0.2 * words


def _classic(words: int, machine: Machine) -> str:
    is_large, has_gpu = words > 2e7, machine.platform == "gpu"
    sections = _CLASSIC.format(
        dim=300 if words > 1e6 else 100,
        buckets=2_000_000 if is_large else 200_000,
        min_count=5 if words > 1e5 else 1,
        hidden=(2048 if is_large else 1024) if has_gpu else 128,
        batch_size=100 if words > 1e6 else 10,
        epochs=5 if has_gpu or words < 1e6 else 1,
    )
    if extra.absent():
        return textwrap.indent(f"These need: {extra.INSTALL}\n{sections}", "# ")
    return f"# Word vectors and character language models. Remove what you do not want.\n{sections}"
