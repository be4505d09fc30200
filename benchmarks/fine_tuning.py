"""Fine-tuning mBERT on EIEC against the transformers Trainer, with the same settings, on a CPU.

    pip install accelerate
    python benchmarks/fine_tuning.py [--sentences N] [--epochs 3] [--precision bfloat16]

Each time runs from the loaded model to the trained one, so ours includes compiling. The Trainer
groups sentences by length and pads each batch to its longest, which is its fastest way.
"""

import argparse
import dataclasses
import tempfile
import time

import basque

MODEL = "google-bert/bert-base-multilingual-cased"


def ours(task, epochs, precision):
    from bert_flax.engine import hosts
    from bert_flax.interop.load import load_pretrained
    from tasks.systems.encoder.system import BertSystem
    from tasks.systems.system import Workspace

    hosts.start("cpu", None)
    workspace = Workspace(basque.WORK)
    workspace.once("model", MODEL, lambda: load_pretrained(MODEL))
    start = time.perf_counter()
    BertSystem(type="bert", model=MODEL, epochs=epochs, precision=precision).fit(task, 0, workspace)
    return time.perf_counter() - start


def peer(task, epochs, precision):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    auto = transformers.AutoModelForTokenClassification
    model, start, rows = (
        auto.from_pretrained(MODEL, num_labels=len(task.labels)),
        time.perf_counter(),
        [],
    )
    for words, tags in task.train:
        row = tokenizer(list(words), is_split_into_words=True, truncation=True, max_length=128)
        owners = row.word_ids()
        firsts = (None if a == b else b for a, b in zip([None, *owners], owners, strict=False))
        rows.append(
            {**row, "labels": [-100 if n is None else task.labels.index(tags[n]) for n in firsts]}
        )
    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(
            folder,
            num_train_epochs=epochs,
            group_by_length=True,
            save_strategy="no",
            report_to=[],
            use_cpu=True,
            bf16=precision == "bfloat16",
        )
        collator = transformers.DataCollatorForTokenClassification(tokenizer)
        transformers.Trainer(model, settings, collator, rows).train()
    return time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--sentences", type=int)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--precision", choices=("float32", "bfloat16"), default="float32")
    arguments, task = parser.parse_args(), basque.task("eiec")
    task = dataclasses.replace(task, train=task.train[: arguments.sentences])
    (seconds, _, peak), (theirs, _, their_peak) = (
        basque.alone(job, task, arguments.epochs, arguments.precision) for job in (ours, peer)
    )
    print(
        f"{seconds:.0f} s in {peak:.1f} GB; Trainer {theirs:.0f} s in {their_peak:.1f} GB; "
        f"{theirs / seconds:.2f}×"
    )
