#!/usr/bin/env bash
# Usage: watch.sh NAME TYPE [OPTION ...] -- CONFIG [ARGUMENT ...]
#
# See a run through pre-emptions: create the TPU unless it exists, set it up, launch the run, and
# do it all again whenever the TPU is lost. Exit with 0 when the run has finished, and with the
# run's own status when it has failed or was stopped. However it ends, it says whether the TPU is
# still billed. Ctrl-C leaves the run going; the same command takes up the watch again.
#
#   --spot             cheaper, but may be pre-empted at any time (default: on demand)
#   --queued           wait in Google's queue instead of failing when the zone is full
#   --runtime VERSION  the TPU software version (default: the one for TYPE)
#   --create-flag FLAG one more flag for gcloud, as in --create-flag=--service-account=EMAIL
#   --delete           delete the TPU when the run has finished or the watch gives up, unless
#                      delete.sh finds a run folder on its disks

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"
parse_arguments 'TYPE --spot --queued --runtime --create-flag --delete --' "$@"

# A pre-emption looks like a crash until Google reports it, so a failure must be seen this often.
patience=5
failures=0
existed=false  # the TPU has been seen since this script last deleted it
launched=false # the run that the workers report on is ours, and not an earlier one
relaunches=3   # that are left, for a run that crashes
good_looks=0   # since the last launch
may_be_billed=false
is_unused=false # this script created the TPU and has never reached it, so it holds nothing
# What gcloud says of a failure that passes by itself, and of a login that has to be renewed.
passing='no more capacity|insufficient capacity|stockout|ZONE_RESOURCE_POOL_EXHAUSTED'
passing="$passing|an internal error has occurred|while in state PREEMPTED"
logged_out='Reauthentication (failed|required)|invalid_grant|do not currently have an active account'

create_options=(--runtime "$runtime")
if $spot; then create_options+=(--spot); fi
if $queued; then create_options+=(--queued); fi
for flag in ${create_flags[@]+"${create_flags[@]}"}; do create_options+=(--create-flag "$flag"); done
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
  trap 'account_for_tpu; rm -rf "$scratch"' EXIT
  # Whoever ends the watch has not ended the run.
  trap 'delete=false; exit 129' HUP
  trap 'delete=false; exit 130' INT
  trap 'delete=false; exit 143' TERM
  copy_checkout "$scratch/checkout"
  # A TPU that is there already may be running something else, so a refusal must not delete it.
  local delete_later=$delete
  delete=false
  check_config "$scratch/checkout"
  delete=$delete_later
  export BERT_FLAX_RUN_IS_CHECKED=1
  root=$scratch/checkout
}

account_for_tpu() {
  if ! $may_be_billed || [[ $(tpu_state 2>/dev/null) == ABSENT ]]; then return; fi
  if $delete && $is_unused && step delete --force; then return; fi
  if $delete && step delete; then return; fi
  say "$name IS BILLED until you run: $(quote delete.sh "$name" --zone "$zone")" || true
}

leave() { say "$2"; exit "$1"; }

# Runs a command with its errors both shown and kept.
logged() { { "$@" 2>&1 >&3 3>&- | tee "$scratch/errors" >&2; } 3>&1; }

check_login() {
  if grep -Eq "$logged_out" "$scratch/errors"; then
    delete=false
    leave 1 "gcloud's login has expired. Run gcloud auth login, and start the watch again"
  fi
}

# Sets `next` to the TPU's state.
look() { next=$(logged tpu_state) || { check_login; next=UNREACHABLE; }; }

out_of_patience() {
  failures=$((failures + 1))
  [[ $failures -ge $patience ]]
}

try_to_create() {
  may_be_billed=true
  if logged create; then
    existed=true failures=0 is_unused=true
  elif check_login; grep -Eqi "$passing" "$scratch/errors"; then
    say "$zone has no TPU to give just now; trying again"
  elif out_of_patience; then
    fail "could not create $name"
  fi
}

try_to_launch() {
  launched=false
  if logged launch; then
    launched=true failures=0 good_looks=0
  elif check_login; out_of_patience; then
    leave 1 "could not start the run"
  fi
}

check_run() {
  local states status
  if ! states=$(worker_states 2>"$scratch/errors") || [[ -z $states ]]; then
    cat "$scratch/errors" >&2
    check_login
    # Once launched, the run may be well while this machine's network is not.
    if ! $launched && out_of_patience; then leave 1 "could not reach the workers"; fi
    return
  fi
  is_unused=false
  # A worker that fails takes the others down, and a death by signal has the higher status.
  status=$(sed -n 's/^exit \([1-9]\)/\1/p' <<<"$states" | sort -n | sed -n 1p)

  if [[ $states == *busy* ]]; then
    delete=false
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
      # Someone has asked for a stop, if the status is that of SIGHUP, SIGINT or SIGTERM.
      if [[ ' 2 129 130 143 ' == *" $status "* || $relaunches == 0 ]]; then
        leave "$status" "the run ended with status $status, and not by pre-emption"
      fi
      say "the run crashed, as it may when the bucket is away; starting it again"
      relaunches=$((relaunches - 1)) failures=0 launched=false
      on_worker all stop || true
      return
    fi
    say "the run ended with status $status; waiting to see whether it was pre-empted"
  elif [[ $states != *running* ]]; then
    leave 0 "the run has finished"
  elif [[ $((good_looks += 1)) -ge 60 ]]; then
    relaunches=3
  fi
}

if $dry_run; then
  freeze_checkout
  create
  launch
  say "after each pre-emption, it would run delete.sh and then these commands again"
  exit
fi

state=$(tpu_state)
if [[ $state != ABSENT ]]; then may_be_billed=true; fi
freeze_checkout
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
    delete=false
    fail "$name was stopped or deleted, not pre-empted, so it is not created again"
  elif [[ $state == ABSENT ]]; then
    try_to_create
  fi

  # After a deletion or a creation that worked, the next step follows without a pause.
  if [[ $state == READY ]] || { look; [[ $next == "$state" || $next == UNREACHABLE ]]; }; then
    sleep "$poll_seconds"
    look
  fi
  state=$next
done
