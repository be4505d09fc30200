#!/usr/bin/env bash
# Usage: delete.sh NAME [OPTION ...]
#
# Delete the TPU, its disks and its queued request, without asking. Buckets are not touched. It is
# not deleted if a worker's own disk holds a run folder, or cannot be searched for one.
#
#   --force            delete it whatever its disks hold

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"
parse_arguments '--force' "$@"

# A queued TPU can only be deleted through its request.
delete_request() { tpus queued-resources delete "$name" --force; }
delete_node() { tpus tpu-vm delete "$name"; }

# Every stage's folder has a stage.json. The runs in tests/stored come with the checkout.
refuse_to_lose_a_run() {
  local search stages anyway
  # shellcheck disable=SC2016  # the worker expands these
  search='find "$HOME" "${TMPDIR:-/tmp}" -path "*/tests/stored" -prune -o -type f -name stage.json'
  anyway="To delete it all the same, run: $(quote delete.sh "$name" --zone "$zone" --force)"
  stages=$(over_ssh all "$search -printf 'stage: %h\\n' 2>/dev/null; true") ||
    fail "$name is $node, and its disks cannot be searched for a run. $anyway"
  [[ $stages == *'stage: '* ]] || return 0
  sed -n 's/^stage: /  /p' <<<"$stages" | sort -u | sed -n 1,10p >&2
  mistake "$name holds these parts of a run, which may be the only copy. Fetch them with" \
    "gcloud compute tpus tpu-vm scp --recurse. $anyway"
}

if $dry_run; then
  say "the first command is for a queued TPU, the second for any other"
  delete_request
  delete_node
  exit
fi

request=$(request_state)
node=$(node_state)
# A TPU that is lost, or is still being created, has no disks to search.
if ! $force && [[ -n $node && $node != CREATING ]] && ! is_lost "$node"; then
  refuse_to_lose_a_run
fi
if [[ -n $request ]]; then
  delete_request
elif [[ -n $node ]]; then
  delete_node
else
  # Not a success: with a mistyped name or zone, the real TPU is still being billed.
  mistake "there is no TPU $name in $zone; nothing was deleted"
fi
say "$name is deleted"
