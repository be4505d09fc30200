"""Fine-tuning on EIEC on a CPU, against the transformers Trainer.

    pip install accelerate
    python benchmarks/fine_tuning.py [CASE ...] [--sentences N] [--epochs 3] [--seed 0]

    trainer            mBERT with the Trainer, in float32
    trainer-bfloat16   the same under bfloat16 autocast
    same               ours, with the same settings as `trainer`
    cheaper            ours, in bfloat16, with `freeze_layers` at a third of the layers
    large              `cheaper` with XLM-R large, for one epoch of 96 sentences: for its memory

Each case has a process of its own, which loads the model, fits it, predicts dev and saves it. The
peak memory is of all that. The seconds run from the loaded model to the trained one, so ours
include compiling, with no compilation cache. The Trainer groups sentences by length, pads each
batch to its longest and uses fused AdamW, which is its fastest way.
"""

import argparse
import dataclasses
import os
import tempfile
import time

import basque

CASES = ("trainer", "trainer-bfloat16", "same", "cheaper", "large")
LARGE_SENTENCES = 96


def ours(task, name, epochs, seed, is_cheaper):
    from bert_flax.engine import hosts
    from bert_flax.files import Path
    from bert_flax.interop.weights import load_pretrained
    from tasks.systems.encoder import BertSystem
    from tasks.systems.system import Workspace

    hosts.start("cpu", None)
    workspace = Workspace(basque.WORK)
    layers = workspace.once("model", (name, None), lambda: load_pretrained(name)).config.layers
    cheaper = {"precision": "bfloat16", "freeze_layers": layers // 3} if is_cheaper else {}
    system = BertSystem(type="bert", model=name, epochs=epochs, **cheaper)
    start = time.perf_counter()
    fitted = system.fit(task, seed, workspace)
    seconds = time.perf_counter() - start
    predicted = fitted.predict([example.inputs for example in task.dev])
    with tempfile.TemporaryDirectory() as folder:
        fitted.save(Path(folder))
    return seconds, predicted


def trainer(task, name, epochs, seed, is_bfloat16):
    import transformers

    transformers.set_seed(seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    auto = transformers.AutoModelForTokenClassification
    model = auto.from_pretrained(name, num_labels=len(task.labels))

    label_ids = {label: number for number, label in enumerate(task.labels)}

    def encode(example, length):
        words, tags = example
        row = tokenizer(list(words), is_split_into_words=True, truncation=True, max_length=length)
        labels = [-100] * len(row.input_ids)
        for number, tag in enumerate(tags):
            if span := row.word_to_tokens(number):
                labels[span.start] = label_ids.get(tag, 0)  # dev may have labels that train lacks
        return {**row, "labels": labels}

    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(
            folder,
            num_train_epochs=epochs,
            seed=seed,
            group_by_length=True,
            optim="adamw_torch_fused",
            bf16=is_bfloat16,
            save_strategy="no",
            report_to=[],
            use_cpu=True,
        )
        collator = transformers.DataCollatorForTokenClassification(tokenizer)
        rows = [encode(example, 128) for example in task.train]
        fitted = transformers.Trainer(model, settings, collator, rows)
        fitted.train()
        seconds = time.perf_counter() - start
        fitted.args.group_by_length = False  # or the predictions would come shuffled
        logits, labels, _ = fitted.predict([encode(example, None) for example in task.dev])
        fitted.save_model()
    chosen = (row[wanted != -100] for row, wanted in zip(logits.argmax(-1), labels, strict=True))
    return seconds, [tuple(task.labels[number] for number in row) for row in chosen]


def measure(case, task, arguments):
    """The case's seconds, peak GB and score on dev."""
    name, epochs, sentences = arguments.model, arguments.epochs, arguments.sentences
    if case == "large":
        name, epochs, sentences = arguments.large_model, 1, LARGE_SENTENCES
        task = dataclasses.replace(task, dev=task.dev[:LARGE_SENTENCES])
    task = dataclasses.replace(task, train=task.train[:sentences])
    job = trainer if case.startswith("trainer") else ours
    is_cheaper = case not in ("trainer", "same")
    (seconds, predicted), _, peak = basque.alone(
        job, task, name, epochs, arguments.seed, is_cheaper
    )
    return seconds, peak, task.kind.headline([example.labels for example in task.dev], predicted)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("cases", nargs="*", help="the default is all")
    parser.add_argument("--sentences", type=int, help="train on only the first so many")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", default="google-bert/bert-base-multilingual-cased")
    parser.add_argument("--large-model", default="FacebookAI/xlm-roberta-large")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases).difference(CASES):
        parser.error(f"no such case: {', '.join(unknown)}")
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    task, trainers = basque.task("eiec"), {}
    for case in (case for case in CASES if case in (arguments.cases or CASES)):
        seconds, peak, score = measure(case, task, arguments)
        print(f"{case}: {seconds:.0f} s, {peak:.2f} GB, {score:.2f} F1 on dev", flush=True)
        if case.startswith("trainer"):
            trainers[case] = seconds, peak, score
        elif case != "large":
            for rival, (their_seconds, their_peak, their_score) in trainers.items():
                print(
                    f"    against {rival}: {their_seconds / seconds:.2f} times the speed, "
                    f"{peak / their_peak:.2f} times the memory, {score - their_score:+.2f} F1",
                    flush=True,
                )
