#!/usr/bin/env bash
# Usage: watch.sh NAME TYPE [OPTION ...] -- CONFIG [ARGUMENT ...]
#
# See a run through pre-emptions: create the TPU unless it exists, set it up, launch the run, and
# do it all again whenever the TPU is lost. Exit with 0 when the run has finished, and with the
# run's own status when it has failed or was stopped. The TPU is left for delete.sh.
# Ctrl-C leaves the run going; the same command takes up the watch again.
#
#   --spot             cheaper, but may be pre-empted at any time (default: on demand)
#   --queued           wait in Google's queue instead of failing when the zone is full
#   --runtime VERSION  the TPU software version (default: the one for TYPE)

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"
parse_arguments 'TYPE --spot --queued --runtime --' "$@"

# A pre-emption looks like a crash until Google reports it, so a failure must be seen this often.
patience=5
failures=0
existed=false  # the TPU has been seen since this script last deleted it
launched=false # the run that the workers report on is ours, and not an earlier one

create_options=(--runtime "$runtime")
if $spot; then create_options+=(--spot); fi
if $queued; then create_options+=(--queued); fi
common_options=(--zone "$zone")
if $dry_run; then common_options+=(--dry-run); fi

step() { (cd "$root" && "$BASH" "scripts/tpu/$1.sh" "$name" "${common_options[@]}" "${@:2}"); }
create() { step create "$type" "${create_options[@]}"; }
launch() { step setup && step launch -- "${run_arguments[@]}"; }

# A resume days from now must run today's code and config, whatever becomes of the checkout.
freeze_checkout() {
  # Not in the temporary folder, which macOS clears of files older than three days.
  local cache=${XDG_CACHE_HOME:-$HOME/.cache}
  mkdir -p "$cache"
  scratch=$(mktemp -d "$cache/bert-flax-watch.XXXXXX")
  trap 'rm -rf "$scratch"' EXIT
  mkdir "$scratch/checkout"
  pack_checkout | tar -xzf - -C "$scratch/checkout"
  root=$scratch/checkout
  git -C "$root" init --quiet
  git -C "$root" add --all --force
}

leave() {
  say "$2. $name is billed until you run: $(quote delete.sh "$name" --zone "$zone")"
  exit "$1"
}

out_of_patience() {
  failures=$((failures + 1))
  [[ $failures -ge $patience ]]
}

try_to_create() {
  if create 2>&1 | tee "$scratch/create.log" >&2; then
    existed=true failures=0
  elif grep -Eqi 'no more capacity|insufficient capacity|stockout' "$scratch/create.log"; then
    say "$zone is full; trying again"
  elif out_of_patience; then
    fail "could not create $name"
  fi
}

try_to_launch() {
  launched=false
  if launch; then
    launched=true failures=0
  elif out_of_patience; then
    leave 1 "could not start the run"
  fi
}

check_run() {
  local states status
  if ! states=$(worker_states 2>"$scratch/ssh.log") || [[ -z $states ]]; then
    cat "$scratch/ssh.log" >&2
    # Once launched, the run may be well while this machine's network is not.
    if ! $launched && out_of_patience; then leave 1 "could not reach the workers"; fi
    return
  fi
  # A worker that fails takes the others down, and a death by signal has the higher status.
  status=$(sed -n 's/^exit \([1-9]\)/\1/p' <<<"$states" | sort -n | sed -n 1p)

  if [[ $states == *busy* ]]; then
    mistake "$name is busy with another run or a set-up; stop.sh ends a run"
  elif [[ $states == *running* && $states == *idle* ]]; then
    say "a worker is missing from the run; stopping the others to start afresh"
    launched=false
    on_worker all stop || true
  elif [[ $states == *running* ]] && ! $launched; then
    say "the run is already going"
    launched=true failures=0
  elif [[ $states == *idle* ]] || ! $launched; then
    try_to_launch
  elif [[ -n $status ]]; then
    # Status 2 is a mistake in the config or the arguments, which no pre-emption causes.
    if [[ $status == 2 ]] || out_of_patience; then
      on_worker all last_lines >&2 || true
      leave "$status" "the run ended with status $status, and not by pre-emption"
    fi
    say "the run ended with status $status; waiting to see whether it was pre-empted"
  elif [[ $states != *running* ]]; then
    leave 0 "the run has finished"
  fi
}

if $dry_run; then
  create
  launch
  say "after each pre-emption, it would run delete.sh and then these commands again"
  exit
fi

freeze_checkout
state=$(tpu_state)
reported=''
while true; do
  [[ $state == "$reported" ]] || say "$(date '+%F %T') $name is $state"
  reported=$state

  if [[ $state == READY ]]; then
    existed=true
    check_run
  elif is_lost "$state"; then
    if $launched; then failures=0; fi
    existed=false launched=false
    step delete || true
  elif [[ $state == STOPPED ]] || { [[ $state == ABSENT ]] && $existed; }; then
    fail "$name was stopped or deleted, not pre-empted, so it is not created again"
  elif [[ $state == ABSENT ]]; then
    try_to_create
  fi

  # After a deletion or a creation that worked, the next step follows without a pause.
  if [[ $state == READY ]] || ! next=$(tpu_state) || [[ $next == "$state" ]]; then
    sleep "$poll_seconds"
    next=$(tpu_state) || next=UNREACHABLE
  fi
  state=$next
done
