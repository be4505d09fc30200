#!/usr/bin/env bash
# Installs the last commit as users do, outside the checkout, and puts it to work there.
#
#   scripts/check_install.sh .venv/bin/python
#
# The argument is a Python with PyTorch and the pinned transformers. NEWEST names the Python for the
# install without pins, and is python3.12 by default.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
with_torch=$(cd "$(dirname "$1")" && pwd)/$(basename "$1")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH PYTHONDONTWRITEBYTECODE
export JAX_PLATFORMS=cpu

"$with_torch" -m pip install --quiet --target tools uv
uv() { "$scratch/tools/bin/uv" --quiet --system-certs "$@"; }

echo "== A wheel, with the newest dependencies and no PyTorch"
git clone --quiet "$checkout" clone
uv build --wheel --python "$with_torch" --out-dir . clone
uv venv --no-python-downloads --python "${NEWEST:-python3.12}" newest
uv pip install --python newest ./*.whl
newest/bin/python -c '
import importlib.util, sys, jax, transformers
print(sys.version.split()[0], "jax", jax.__version__, "transformers", transformers.__version__)
assert not any(map(importlib.util.find_spec, ("torch", "tests", "configs")))
assert int(transformers.__version__.split(".")[0]) >= 5'

echo "== A git URL, with the pinned ones"
uv venv --python "$with_torch" pinned
uv pip install --python pinned -c clone/constraints.txt "git+file://$checkout"
cp -r clone/tasks/sample "año 1"
rm -rf clone

echo "== Both at work, beside someone else's tasks.py"
cd "año 1"
echo 'raise SystemExit("The tasks.py of the working folder was imported.")' >tasks.py
../newest/bin/bert-flax quickstart
../pinned/bin/bert-flax predict core.yaml bert ner "Ane Goñi Iruñean bizi da."
../pinned/bin/bert-flax run core.yaml export --set output=runs/fast corpus.workers=2 \
  bert.model.type=modernbert bert.optimizer.type=muon 'bert.phases=[{length: 32, steps: 60}]'

echo "== The exports in PyTorch"
uv pip install --python "$with_torch" --target ../transformers-5 'transformers>=5'
for export in runs/quickstart/export runs/fast/export; do
  ../newest/bin/python -P -c '
import json, sys, bert_flax
print(json.dumps(bert_flax.fill_mask(sys.argv[1], "Taldeak partida [MASK] zuen.")[0]))' \
    "$export" >expected.json
  for overlay in "" "$scratch/transformers-5"; do
    PYTHONPATH=$overlay "$with_torch" -P -c '
import json, sys, numpy, transformers
found = transformers.pipeline("fill-mask", model=sys.argv[1])("Taldeak partida [MASK] zuen.")
expected = [share for _, share in json.load(open("expected.json"))]
numpy.testing.assert_allclose([guess["score"] for guess in found], expected, rtol=1e-4)
print(sys.argv[1], "agrees under transformers", transformers.__version__)' "$export"
  done
done
