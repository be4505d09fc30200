"""Every language of SIB-200 through the corpus and the vocabulary that `init` would write.

    python benchmarks/languages.py [CODE ...]

Five sentences make a paragraph, and each paragraph is a document. Nothing is timed.
"""

import html
import itertools
import json
import logging
import lzma
import pathlib
import sys
import tempfile
import unicodedata
from typing import NamedTuple

import basque
import numpy as np
import regex

from bert_flax.corpus.build import build_corpus
from bert_flax.corpus.config import CorpusConfig
from bert_flax.corpus.stored import SPLITS
from bert_flax.data.batches import MaskingConfig, word_starts
from bert_flax.files import Path
from bert_flax.parallel import Workers, cores
from bert_flax.vocab.train import VocabConfig, train_vocabulary
from tasks.planning.sections import vocabulary_limits

SENTENCES = 5
LENGTH = 128


class Result(NamedTuple):
    code: str
    letters_kept: float
    ends_found: float  # of those between two sentences of a paragraph
    ends_marked: float  # the share of those at which the text has any punctuation
    unknown: int
    maskable: float


def letters(text):
    text = html.unescape(text)  # the letters of `&zwj;` are none of the language's
    return "".join(regex.findall(r"\p{L}", unicodedata.normalize("NFC", text)))


def ends(sentences):
    """Where each but the last ends, counted in letters."""
    return set(itertools.accumulate(len(letters(sentence)) for sentence in sentences[:-1]))


def maskable(tokenizer, sentences):
    ids = np.concatenate([*filter(None, tokenizer.encode(sentences))])
    sizes = np.bincount(np.cumsum(word_starts(tokenizer)[ids]))
    return sizes[sizes <= MaskingConfig().budget(LENGTH)].sum() / len(ids)


def measure(line):
    logging.disable(logging.WARNING)
    code, sentences = json.loads(line)["language"], json.loads(line)["sentences"]
    paragraphs = [sentences[n : n + SENTENCES] for n in range(0, len(sentences), SENTENCES)]
    joint = "" if code[4:] in ("Hans", "Hant", "Jpan") else " "
    with tempfile.TemporaryDirectory() as name:
        source = pathlib.Path(name) / "text.txt"
        source.write_text("\n\n".join(map(joint.join, paragraphs)), encoding="utf-8")
        config = CorpusConfig(sources=[{"name": "text", "path": source}], held_out=0.1, workers=1)
        corpus = build_corpus(config, code, Path(name) / "corpus")
        documents = [document for split in SPLITS for document in corpus.documents(split)]
        fewest, most = vocabulary_limits(documents, 0, code)
        vocab = VocabConfig(size=max(fewest, min(8000, most)), lossless=True)
        tokenizer = train_vocabulary(vocab, corpus, Path(name) / "vocab", code)

    # A paragraph that was dropped, or whose opening was mended, counts as having no end found.
    found = {letters("".join(document))[:30]: ends(document) for document in documents}
    hits = sum(len(ends(p) & found.get(letters("".join(p))[:30], set())) for p in paragraphs)
    inner = [sentence for paragraph in paragraphs for sentence in paragraph[:-1]]
    kept = [sentence for document in documents for sentence in document]
    return Result(
        code,
        len(letters("".join(kept))) / len(letters("".join(sentences))),
        hits / len(inner),
        np.mean([bool(regex.search(r"[\p{P}\p{S}৷][\s\u200b]*$", s)) for s in inner]),
        sum(ids.count(tokenizer.special.unk) for ids in tokenizer.encode(sentences)),
        maskable(tokenizer, kept),
    )


def main(codes):
    with lzma.open(basque.DATA / "languages.jsonl.xz", "rt", encoding="utf-8") as file:
        lines = [line for line in file if not codes or json.loads(line)["language"] in codes]
    print("language  letters kept  ends found  ends marked  unknown pieces  maskable pieces")
    results = []
    with Workers(cores()) as workers:
        for result in workers.map(measure, lines):
            print("{:8}{:14.1%}{:12.1%}{:13.1%}{:16}{:17.1%}".format(*result), flush=True)
            results.append(result)
    for title, is_short in (
        ("Under 97% of letters kept", lambda result: result.letters_kept < 0.97),
        ("Under 85% of ends found", lambda result: result.ends_found < 0.85),
        ("With unknown pieces", lambda result: result.unknown),
        ("With pieces that cannot be masked", lambda result: result.maskable < 1),
    ):
        print(f"{title}: {', '.join(r.code for r in results if is_short(r)) or 'none'}")
    print(f"Median share of ends found: {np.median([r.ends_found for r in results]):.1%}")


if __name__ == "__main__":
    main(sys.argv[1:])
