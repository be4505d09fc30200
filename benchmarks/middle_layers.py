"""Layers 13 to 15 of XLM-R large on EIEC, against the same work in PyTorch.

    python benchmarks/middle_layers.py [--sentences 600] [--epochs 2] [--precision auto]

Both sides compute the frozen layers once, and train without dropout on batches of 12 sentences.
PyTorch's batches are of similar lengths. Our times include compiling. Give the precision that is
faster on this CPU. With `auto` both sides are in float32, but for our frozen layers in int8.
"""

import argparse
import random
import tempfile
import time

import basque

MODEL = "FacebookAI/xlm-roberta-large"
FROZEN, KEPT, BATCH = 12, 15, 12


def ours(task, options):
    from bert_flax.engine import hosts
    from bert_flax.files import Path
    from tasks.systems.encoder import BertSystem
    from tasks.systems.frozen import FrozenLayers
    from tasks.systems.system import Workspace

    def keep(*arguments, untimed=FrozenLayers.keep):
        times.append(time.perf_counter())
        untimed(*arguments)
        times.append(time.perf_counter())

    hosts.start("cpu", None)
    FrozenLayers.keep = keep
    times = []
    settings = {"freeze_layers": FROZEN, "keep_layers": KEPT, "batch_size": BATCH, "dropout": 0}
    settings |= {"epochs": options.epochs, "precision": options.precision, "learning_rate": 6e-5}
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder))
        BertSystem(type="bert", model=MODEL, **settings).fit(task, 0, workspace)
    return times[1] - times[0], time.perf_counter() - times[1]


def peer(task, options):
    import torch
    import transformers
    from torch.nn.utils.rnn import pad_sequence

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModel.from_pretrained(MODEL, add_pooling_layer=False)
    trained = model.encoder.layer[FROZEN:KEPT]
    model.encoder.layer = model.encoder.layer[:FROZEN]
    model.to(torch.bfloat16 if options.precision == "bfloat16" else torch.float32)
    head = torch.nn.Linear(model.config.hidden_size, len(task.labels))
    rows = [(tokenizer(list(words), is_split_into_words=True), tags) for words, tags in task.train]
    rows.sort(key=lambda row: len(row[0].input_ids))

    start = time.perf_counter()
    batches = []
    for first in range(0, len(rows), BATCH):
        group = rows[first : first + BATCH]
        inputs = tokenizer.pad(
            [{"input_ids": row.input_ids} for row, _ in group], return_tensors="pt"
        )
        targets = [torch.full((len(row.input_ids),), -100) for row, _ in group]
        for target, (row, tags) in zip(targets, group, strict=True):
            for word, tag in enumerate(tags):
                target[row.word_to_tokens(word).start] = task.labels.index(tag)
        with torch.no_grad():
            states = model(**inputs).last_hidden_state.float()
        mask = -1e9 * (1 - inputs.attention_mask[:, None, None])
        batches.append((states, mask, pad_sequence(targets, True, -100)))
    middle = time.perf_counter()

    weights = [*trained.parameters(), *head.parameters()]
    optimizer = torch.optim.AdamW(weights, 6e-5, fused=True)
    for _ in range(options.epochs):
        for states, mask, targets in random.sample(batches, len(batches)):
            with torch.autocast("cpu", enabled=options.precision == "bfloat16"):
                for layer in trained:
                    states = layer(states, mask)[0]
            torch.nn.functional.cross_entropy(head(states.float()).mT, targets).backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            optimizer.zero_grad()
    return middle - start, time.perf_counter() - middle


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sentences", type=int, default=600)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--precision", choices=("auto", "float32", "bfloat16"), default="auto")
    options = parser.parse_args()
    task = basque.shortened(basque.task("eiec"), options.sentences)
    mine, theirs = (basque.alone(side, task, options)[0] for side in (ours, peer))
    for part, own, other in zip(("frozen layers", "training"), mine, theirs, strict=True):
        print(f"{part}: {own:.0f} s, PyTorch {other:.0f} s, ratio {other / own:.2f}")
