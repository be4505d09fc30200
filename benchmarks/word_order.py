"""Does a pre-trained model use word order? Its held-out MLM loss with pieces shuffled, and without.

python benchmarks/word_order.py runs/basque-laptop runs/basque-laptop-fast
"""

import itertools
import sys

import numpy as np
import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer

from bert_flax.corpus.stored import Corpus
from bert_flax.files import Path

SENTENCES, MASKED = 1500, 0.15


def losses(run):
    model = AutoModelForMaskedLM.from_pretrained(run / "export").eval()
    tokenizer = AutoTokenizer.from_pretrained(run / "export")
    held_out = list(itertools.chain(*Corpus.open(run / "corpus").documents("valid")))
    random, found = np.random.default_rng(0), []
    for text in random.choice(held_out, SENTENCES, replace=False):
        ids = np.array(tokenizer(str(text), truncation=True, max_length=128).input_ids)
        hidden = np.r_[False, random.random(len(ids) - 2) < MASKED, False]
        for order in (np.arange(len(ids)), np.r_[0, 1 + random.permutation(len(ids) - 2), -1]):
            inputs = torch.tensor(np.where(hidden, tokenizer.mask_token_id, ids)[None, order])
            with torch.no_grad():
                logits = model(inputs).logits[0, hidden[order]]
            gold = torch.tensor(ids[order][hidden[order]])
            found.append(torch.nn.functional.cross_entropy(logits, gold, reduction="none"))
    return [torch.cat(found[first::2]).mean().item() for first in (0, 1)]


if __name__ == "__main__":
    for run in map(Path, sys.argv[1:]):
        print("{}: {:.3f} in order, {:.3f} shuffled".format(run, *losses(run)))
