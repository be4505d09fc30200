"""Position-weighted CBOW against the fastText library's plain CBOW, with the paper's settings.

    python benchmarks/cbow_speed.py

Our time includes cutting the text into words and writing the .bin and the .vec. The peer is given
its words, and is timed without saving. It leaves the vectors that tagger.py reads.
"""

import time

import basque
import fasttext

from bert_flax.corpus.stored import Blocks
from classic_embeddings.fasttext.config import FastTextConfig
from classic_embeddings.fasttext.train import train_vectors
from classic_embeddings.words import words

EPOCHS = 5


def ours(threads, copies=1, epochs=EPOCHS, name="positional"):
    # The minimum count rises with the copies, so that the vocabulary stays the same.
    config = FastTextConfig(threads=threads, epochs=epochs, min_count=5 * copies)
    train_vectors(config, basque.corpus(copies), basque.WORK / name, seed=0, weights={})


def peer(threads):
    start = time.perf_counter()
    fasttext.train_unsupervised(
        str(basque.WORK / "words.txt"), "cbow", dim=300, epoch=EPOCHS, thread=threads, verbose=0
    )
    return time.perf_counter() - start


def main():
    blocks = Blocks(basque.corpus(), {})
    lines = [words(sentence) for block in blocks.epoch(0, 0) for sentence in blocks.read(block)]
    (basque.WORK / "words.txt").write_text("".join(" ".join(line) + "\n" for line in lines))
    total = EPOCHS * sum(len(line) + 1 for line in lines)
    for copies in (1, 4):  # first, so that the kernel is compiled before it is timed
        basque.corpus(copies)
        _, _, peak = basque.alone(ours, 2, copies, 1, "copies")
        print(f"The corpus {copies} time(s): {peak:.2f} GB")
    (basque.WORK / "copies").rmtree()
    for threads in (1, 2):
        _, seconds, peak = basque.alone(ours, threads)
        their_seconds, _, their_peak = basque.alone(peer, threads)
        print(
            f"{threads} thread(s): {total / seconds:,.0f} words/s in {peak:.2f} GB; fastText "
            f"{total / their_seconds:,.0f} in {their_peak:.2f} GB; {their_seconds / seconds:.2f}×"
        )


if __name__ == "__main__":
    main()
