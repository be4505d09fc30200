#!/usr/bin/env bash
# Usage: launch.sh NAME [OPTION ...] -- CONFIG [ARGUMENT ...]
#
# Start or resume `bert-flax run CONFIG ARGUMENT ... --check --set platform=tpu` on every worker,
# detached from this terminal. If that run is already going, do nothing. A run is refused if its
# output is not in a bucket, or if the workers would lack one of its files.
#

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"
parse_arguments '--' "$@"
require_ready

# watch.sh has checked the run before renting, and must be able to resume it days later.
if [[ -z ${BERT_FLAX_RUN_IS_CHECKED:-} ]]; then
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  copy_checkout "$scratch/checkout"
  check_config "$scratch/checkout"
fi

# Hosts can only join each other at the start, so one live worker rules out starting the rest.
if ! $dry_run; then
  states=$(worker_states)
  case $states in
    *busy*) mistake "$name is busy with another run or a set-up; stop.sh ends a run" ;;
    *running*) say "this run is already going on $name; nothing was started"; exit ;;
  esac
fi

on_worker all start "$(checkout_checksum)" "$(run_id)" "${run_arguments[@]}" \
  --check --set platform=tpu
$dry_run || say "started; follow it with: $(quote logs.sh "$name" --zone "$zone")"
