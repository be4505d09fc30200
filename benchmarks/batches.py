"""Building batches on one core, from a token store the size of the paper's corpus.

    python benchmarks/batches.py

The store is made up: 330M pieces in sentences and documents of realistic lengths, about 0.8 GB on
disk. There is no peer. For scale, a v3-8 takes in about 0.5M positions/s.
"""

import os
import tempfile
import time

import numpy as np

from bert_flax.data.batches import Examples, MaskingConfig
from bert_flax.data.store import TokenStore
from bert_flax.vocab.tokenizer import SPECIAL_PIECES, Tokenizer

PIECES, BATCH = 50_000, 256


def made_up_store(file):
    random = np.random.default_rng(0)
    documents = np.r_[0, np.cumsum(random.geometric(1 / 18, 800_000))]
    sentences = np.r_[0, np.cumsum(1 + random.negative_binomial(3, 3 / 25, documents[-1]))]
    random.integers(len(SPECIAL_PIECES), PIECES, sentences[-1], np.uint16).tofile(file)
    file.flush()
    ids = np.asarray(np.memmap(file.name, np.uint16, "r"))
    return TokenStore(ids, sentences, documents, {"all": len(documents) - 1})


def main():
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    ordinary = [f"{'▁' * (n % 5 < 3)}{n}" for n in range(len(SPECIAL_PIECES), PIECES)]
    tokenizer = Tokenizer.from_unigram((piece, -1.0) for piece in [*SPECIAL_PIECES, *ordinary])
    with tempfile.NamedTemporaryFile() as file:
        store = made_up_store(file)
        print(f"{len(store.ids):,} pieces")
        for length in (128, 512):
            start = time.perf_counter()
            examples = Examples(store, tokenizer, MaskingConfig(), length, seed=0)
            examples.batch(900_000 * BATCH, BATCH)
            resumed = time.perf_counter()
            real = sum(
                examples.batch(step * BATCH, BATCH).groups.sum() for step in range(900_001, 900_301)
            )
            positions = 300 * BATCH * length
            print(
                f"length {length}: {positions / (time.perf_counter() - resumed) / 1e6:.1f}M "
                f"positions/s, {real / positions:.0%} of them text; "
                f"step 900,000 reached in {resumed - start:.2f} s"
            )


if __name__ == "__main__":
    main()
