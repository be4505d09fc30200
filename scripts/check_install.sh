#!/usr/bin/env bash
# Installs the last commit as users do, outside the checkout, and puts it to work there.
#
#   scripts/check_install.sh .venv/bin/python
#
# The argument is a Python with PyTorch and the pinned transformers. PYTHONS names the two Pythons to
# install for, and EXTRAS the extras to try, each alone.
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

read -r older newer <<<"${PYTHONS:-python3.11 python3.13}"
git clone --quiet "$checkout" clone
uv build --wheel --python "$with_torch" --out-dir . clone
wheel=$(echo "$scratch"/*.whl)
mv clone/constraints.txt .
cp -r clone/tasks/sample "año 1"

echo "== The oldest dependencies that setup.cfg allows"
uv venv --no-python-downloads --python "$older" oldest
uv pip install --python oldest --resolution lowest-direct -r clone/setup.cfg --extra serve
uv pip install --python oldest --no-deps "$wheel"
oldest/bin/bert-flax quickstart
oldest/bin/bert-flax bundle "año 1/core.yaml" bert ner --output oldest/bundle --int8 \
  --set seeds=1 output="$scratch/runs/quickstart"
rm -rf clone

# install FOLDER PYTHON wheel|git [EXTRA]. A wheel gets the newest dependencies, and git the pinned.
install() {
  local name="bert-flax${4:+[$4]}"
  echo "== $name from $3 on $2"
  uv venv --clear --no-python-downloads --python "$2" "$scratch/$1"
  if [[ $3 == wheel ]]; then
    uv pip install --python "$scratch/$1" "$name @ file://$wheel"
  else
    uv pip install --python "$scratch/$1" -c "$scratch/constraints.txt" "$name @ git+file://$checkout"
  fi
}

install newest "$newer" wheel
newest/bin/python -c '
import importlib.util, sys, jax, transformers
print(sys.version.split()[0], "jax", jax.__version__, "transformers", transformers.__version__)
assert not any(map(importlib.util.find_spec, ("torch", "tests", "configs")))
assert int(transformers.__version__.split(".")[0]) >= 5'
install pinned "$older" git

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

try_extra() {
  local bin=../extra/bin text="Ane Goñi Iruñean bizi da."
  rm -rf runs/extra bundle
  case $1 in
    classic)
      $bin/bert-flax run quickstart.yaml fasttext flair --set output=runs/extra flair.epochs=1
      $bin/bert-flax neighbours runs/extra Bilbon --top 1
      ;;
    serve)
      $bin/bert-flax bundle core.yaml bert ner --output bundle --int8 --set seeds=1
      $bin/bert-flax predict bundle "$text"
      $bin/python -P -c 'import tasks.server.server'
      ;;
    cluster) $bin/python -P -c 'import ray, tasks.pipeline.on_ray' ;;
    tpu) $bin/bert-flax plan core.yaml --tpu v3-8 ;;
    *) $bin/bert-flax predict core.yaml bert ner "$text" ;;
  esac
}

for source in "$older wheel" "$newer git"; do
  # shellcheck disable=SC2086
  install extra $source
  try_extra core
done
for extra in ${EXTRAS:-classic serve cluster cuda tpu}; do
  for source in "$older git" "$newer wheel"; do
    # shellcheck disable=SC2086
    install extra $source "$extra"
    try_extra "$extra"
  done
done
echo "== Every install works"
