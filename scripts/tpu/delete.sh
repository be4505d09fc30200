#!/usr/bin/env bash
# Usage: delete.sh NAME [OPTION ...]
#
# Delete the TPU, its disks and its queued request, without asking. Buckets are not touched.
#

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"
parse_arguments '' "$@"

# A queued TPU can only be deleted through its request.
delete_request() { tpus queued-resources delete "$name" --force; }
delete_node() { tpus tpu-vm delete "$name"; }

if $dry_run; then
  say "the first command is for a queued TPU, the second for any other"
  delete_request
  delete_node
  exit
fi

request=$(request_state)
node=$(node_state)
if [[ -n $request ]]; then
  delete_request
elif [[ -n $node ]]; then
  delete_node
else
  # Not a success: with a mistyped name or zone, the real TPU is still being billed.
  mistake "there is no TPU $name in $zone; nothing was deleted"
fi
say "$name is deleted"
