# What the scripts in this folder share. They source it; it is not run.
# Keep to bash 3.2, which macOS ships. There `set -u` takes an empty array for an unset one.
# shellcheck shell=bash disable=SC2034

set -euo pipefail

here=$(CDPATH='' cd "$(dirname "$0")" && pwd -P)
root=${here%/scripts/tpu}
remote_folder=bert-flax-tpu
poll_seconds=60
# Without these, a connection to a pre-empted worker would hang for hours.
keep_alive=(-oConnectTimeout=30 -oServerAliveInterval=30)

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }
fail() { say "$@"; exit 1; }
mistake() { say "$@"; exit 2; }

# Arguments

# A script's opening comment is its help.
show_help() {
  sed -n '2,/^$/s/^# \{0,1\}//p' "$0"
  cat <<'HELP'
  --zone ZONE        the TPU's zone (default: $CLOUDSDK_COMPUTE_ZONE)
  --dry-run          print the gcloud commands instead of running them
  --help             show this text
HELP
}

# parse_arguments 'SYNTAX' "$@", where SYNTAX lists what the script takes besides NAME and the
# common options: any of TYPE, --spot, --queued, --runtime, --create-flag, --delete, --force,
# --worker, `--`.
parse_arguments() {
  local syntax=" $1 --zone --dry-run "
  shift
  name='' type='' runtime='' worker=0 zone=${CLOUDSDK_COMPUTE_ZONE:-}
  spot=false queued=false delete=false force=false dry_run=false
  run_arguments=() create_flags=()

  while [[ $# -gt 0 ]]; do
    case $1 in
      -h | --help) show_help; exit ;;
      --zone=* | --runtime=* | --worker=* | --create-flag=*)
        set -- "${1%%=*}" "${1#*=}" "${@:2}" ;;
    esac
    [[ $1 != -* || $syntax == *" $1 "* ]] || mistake "unknown option $1; see --help"
    case $1 in
      --spot) spot=true ;;
      --queued) queued=true ;;
      --delete) delete=true ;;
      --force) force=true ;;
      --create-flag)
        [[ ${2:-} == --* ]] || mistake "$1 needs one of gcloud's flags, as in $1=--internal-ips"
        create_flags+=("$2")
        shift ;;
      --dry-run) dry_run=true ;;
      --zone | --runtime | --worker)
        [[ -n ${2:-} && $2 != -* ]] || mistake "$1 needs a value"
        printf -v "${1#--}" %s "$2"
        shift ;;
      --) shift; run_arguments=("$@"); break ;;
      *)
        if [[ -z $name ]]; then name=$1
        elif [[ -z $type && $syntax == *' TYPE '* ]]; then type=$1
        else mistake "unexpected argument '$1'; see --help"
        fi ;;
    esac
    shift
  done

  [[ -n $name ]] || mistake "give the TPU's NAME; see --help"
  [[ $name =~ ^[[:lower:]][[:lower:][:digit:]-]*$ ]] ||
    mistake "'$name' cannot name a TPU: use lower-case letters, digits and hyphens"
  [[ -n $zone ]] || mistake "give --zone or set CLOUDSDK_COMPUTE_ZONE"
  [[ $syntax != *' TYPE '* ]] || resolve_type
  [[ $syntax != *' -- '* ]] || resolve_config
  $dry_run || command -v gcloud >/dev/null || mistake "install the Google Cloud CLI (gcloud) first"
}

resolve_type() {
  [[ -n $type ]] || mistake "give the TPU's TYPE, such as v3-8; see --help"
  # `bert-flax plan` says v5e where gcloud says v5litepod.
  type=${type/#v5e-/v5litepod-}
  case $type in
    v[234]-[1-9]*) runtime=${runtime:-tpu-ubuntu2204-base} ;;
    v5litepod-[1-9]*) runtime=${runtime:-v2-alpha-tpuv5-lite} ;;
    v5p-[1-9]*) runtime=${runtime:-v2-alpha-tpuv5} ;;
    v6e-[1-9]*) runtime=${runtime:-v2-alpha-tpuv6e} ;;
  esac
  [[ -n $runtime ]] ||
    mistake "'$type' is not a v2, v3, v4, v5e, v5p or v6e type such as v3-8; others need --runtime"
}

# Rewrites CONFIG relative to the checkout, which is how a worker finds it.
resolve_config() {
  [[ ${#run_arguments[@]} -gt 0 ]] || mistake "give the run as: -- CONFIG [ARGUMENT ...]"
  local config=${run_arguments[0]} argument
  for argument in "${run_arguments[@]}"; do
    [[ $argument != --dry-run ]] || mistake "put --dry-run before the --"
  done
  [[ -f $config ]] || mistake "$config: no such config file"
  config=$(CDPATH='' cd "$(dirname "$config")" && pwd -P)/${config##*/}
  config=${config#"$root"/}
  require_checkout
  checkout_files | tr '\0' '\n' | grep -Fx -- "$config" >/dev/null ||
    mistake "$config would not reach the workers: keep it in $root, where git does not ignore it"
  run_arguments[0]=$config
}

# The checkout

require_checkout() {
  git -C "$root" rev-parse --git-dir >/dev/null || mistake "$root must be a git checkout"
}

# What the workers get, NUL-separated: tracked files and the user's own configs.
checkout_files() (
  cd "$root"
  {
    git ls-files -z -- . ':!.venv' ':!runs'
    git ls-files -z --others --exclude-standard -- '*.yaml' '*.yml' ':!.venv' ':!runs'
  } | LC_ALL=C sort -zu | while IFS= read -r -d '' file; do
    if [[ -f $file ]]; then printf '%s\0' "$file"; fi
  done
)

# COPYFILE_DISABLE stops macOS from adding a ._ twin of each file.
pack_checkout() { checkout_files | (cd "$root" && COPYFILE_DISABLE=1 tar -czhf - --null -T -); }

# Makes the new FOLDER a checkout of just what the workers get.
copy_checkout() {
  mkdir "$1"
  pack_checkout | tar -xzf - -C "$1"
  git -C "$1" init --quiet
  git -C "$1" add --all --force
}

# check_config COPY refuses a run that would fail on a worker, or be lost with it. In the checkout
# the check sees files that git does not track, and in its COPY, paths that hold only here.
check_config() {
  # The smallest TPU, among whose cores any batch divides, stands for one of an unknown type.
  local arguments=(--tpu v5e-1) argument previous='' folder
  if [[ $type == v[2-6]* ]]; then arguments=(--tpu "$type"); fi
  for argument in "${run_arguments[@]:1}"; do
    case $previous:$argument in
      *:--set=* | *:--until-step=*) arguments+=("$argument") ;;
      --until-step:*) arguments+=(--until-step "$argument") ;;
      *:[!-]*=*) arguments+=(--set "$argument") ;;
    esac
    previous=$argument
  done
  command -v bert-flax >/dev/null ||
    mistake "put bert-flax on your PATH: it checks that the run would not be lost with the TPU"
  for folder in "$root" "$1"; do
    (cd "$folder" && bert-flax check "${run_arguments[0]}" "${arguments[@]}" >/dev/null)
  done
}

checkout_checksum() { checkout_files | (cd "$root" && xargs -0 cksum --) | checksum; }

checksum() { cksum | cut -d ' ' -f 1; }

# gcloud

# Prints its arguments as one line that a shell reads back as the same words.
quote() {
  local word line='' apostrophe="'" escaped="'\\''"
  for word in "$@"; do
    case $word in
      '' | *[!A-Za-z0-9_./:=,@+-]*) word=$apostrophe${word//$apostrophe/$escaped}$apostrophe ;;
    esac
    line="$line $word"
  done
  printf '%s\n' "${line# }"
}

tpus() {
  set -- gcloud compute tpus "$@" --zone="$zone" --quiet
  if $dry_run; then quote "$@"; else "$@"; fi
}

# These two list rather than describe, so that a missing TPU prints nothing while a failed call,
# which says nothing about the TPU, is an error.
node_state() { look_up tpu-vm state; }
request_state() { look_up queued-resources state.state; }
look_up() {
  tpus "$1" list --format="value(name.basename(),$2)" |
    awk -v name="$name" '$1 == name { print $2 }'
}

# The state of the queued request while that has no TPU, otherwise the TPU's, otherwise ABSENT.
tpu_state() {
  local state
  state=$(request_state) || return
  if [[ -z $state || $state == ACTIVE ]]; then
    local node
    node=$(node_state) || return
    state=${node:-${state:-ABSENT}}
  fi
  echo "$state"
}

# A TPU in one of these states never comes back: it has to be deleted and created again.
is_lost() { [[ ' PREEMPTED TERMINATED SUSPENDED FAILED UNKNOWN ' == *" $1 "* ]]; }

require_ready() {
  if $dry_run; then return; fi
  local state
  state=$(tpu_state)
  [[ $state != ABSENT ]] || mistake "there is no TPU $name in $zone; create.sh makes one"
  [[ $state == READY ]] || fail "$name is $state, not READY"
}

# The workers

# call_worker INDEX|all FALLBACK VERB [ARGUMENT ...] runs a verb of worker.sh, or the shell
# command FALLBACK on a worker that has not been set up.
call_worker() {
  local script=$remote_folder/worker.sh
  over_ssh "$1" "if [ -f $script ]; then bash $script $(quote "${@:3}"); else $2; fi"
}

over_ssh() {
  tpus tpu-vm ssh "$name" --worker="$1" "${keep_alive[@]/#/--ssh-flag=}" --command="$2"
}

on_worker() { call_worker "$1" 'echo run setup.sh first >&2; exit 2' "${@:2}"; }

# Prints each worker's state (see worker.sh), a line each.
worker_states() { call_worker all 'echo state: idle' state "$(run_id)" | sed -n 's/^state: //p'; }

run_id() { quote "${run_arguments[@]}" | checksum; }
