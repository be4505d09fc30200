"""Our loop against flair's LanguageModelTrainer: a forward model of 128 units, for one epoch
of the 660,000 words of news and Wikipedia passages.

    python benchmarks/character_model.py

Both get the same dictionary, the same sentences in as many splits, and the same held-out text.
"""

import logging
import math
import pathlib
import tempfile
import time

import basque
import numpy as np
import torch
from flair.models import LanguageModel
from flair.trainers.language_model_trainer import LanguageModelTrainer, TextCorpus

from bert_flax.corpus.stored import Blocks
from bert_flax.files import Path
from classic_embeddings.flair import train
from classic_embeddings.flair.config import FlairConfig
from classic_embeddings.flair.train import Characters
from classic_embeddings.words import words

CONFIG = FlairConfig(hidden=128, epochs=1)


def ours(corpus, folder):
    LanguageModelTrainer(
        CONFIG, Characters(CONFIG, corpus, {}, 0), "forward", Path(folder), 0
    ).run()
    return folder / "forward.pt"


def prepare(corpus, characters, folder):
    blocks = Blocks(corpus, {})
    (folder / "train").mkdir()
    for number, split in enumerate(np.array_split(blocks.epoch(0, 0), characters.splits)):
        lines = (" ".join(words(line)) + "\n" for block in split for line in blocks.read(block))
        (folder / "train" / f"{number:02}").write_text("".join(lines))
    alphabet = ["\ufffd", *characters.alphabet]
    (folder / "valid.txt").write_text("".join(alphabet[n] for n in characters.held_out))
    (folder / "test.txt").write_text("Kaixo .\n" * 100)


def peer(dictionary, folder):
    torch.manual_seed(0)
    model = LanguageModel(dictionary, True, CONFIG.hidden, 1)
    trainer = LanguageModelTrainer(model, TextCorpus(folder, dictionary))
    trainer.train(folder, CONFIG.length, max_epochs=CONFIG.epochs)
    return folder / "best-lm.pt"


def main():
    logging.getLogger("flair").setLevel(logging.ERROR)
    corpus = basque.corpus(part="paragraphs")
    characters = Characters(CONFIG, corpus, {}, 0)
    total = sum(len(characters.split(number)) for number in range(characters.splits))

    def report(name, job, *arguments):
        start = time.perf_counter()
        model = LanguageModel.load_language_model(job(*arguments))
        rate = total / (time.perf_counter() - start)
        perplexity = math.exp(train.held_out_loss(model, characters.held_out, CONFIG))
        print(f"{name}: held-out perplexity {perplexity:.3f}, {rate:,.0f} characters/s")
        return model

    with tempfile.TemporaryDirectory() as name:
        prepare(corpus, characters, folder := pathlib.Path(name))
        report("flair", peer, report("ours", ours, corpus, folder).dictionary, folder)


if __name__ == "__main__":
    main()
