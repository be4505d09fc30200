"""How well the public model knows each of some languages, by the measure that `init` uses.

    python benchmarks/familiarity.py [LANGUAGE ...]

The text is 701 sentences of FLORES-200 in each, named as in `eus_Latn`.
"""

import json
import lzma
import sys

from basque import DATA

from bert_flax.interop.weights import load_pretrained
from bert_flax.pretraining.config import PUBLIC_MODEL
from tasks.planning.encoders import measure_familiarity

# By the list of languages in Conneau et al. (2020).
TRAINED_ON = "eus_Latn swh_Latn hau_Latn som_Latn xho_Latn amh_Ethi tha_Thai zho_Hans gla_Latn"
NOT_TRAINED_ON = "ast_Latn fao_Latn ibo_Latn wol_Latn quy_Latn tir_Ethi tat_Cyrl sat_Olck"


def main():
    with lzma.open(DATA / "languages.jsonl.xz", "rt", encoding="utf-8") as file:
        texts = {row["language"]: row["sentences"] for row in map(json.loads, file)}
    model = load_pretrained(PUBLIC_MODEL)
    print("language  relative loss  unknown pieces")
    for name in sys.argv[1:] or f"{TRAINED_ON} {NOT_TRAINED_ON}".split():
        found = measure_familiarity(model, texts[name])
        print(f"{name}  {found.relative_loss:13.2f}  {found.unknown:14.1%}", flush=True)


if __name__ == "__main__":
    main()
