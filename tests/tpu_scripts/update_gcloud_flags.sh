#!/usr/bin/env bash
# Rewrites gcloud_flags.txt from the help of the gcloud on PATH. It needs Linux but no account:
# gcloud runs without a network, since it would otherwise call out even for --help.

set -euo pipefail

export CLOUDSDK_CORE_DISABLE_USAGE_REPORTING=true
export CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK=true
export CLOUDSDK_CORE_CHECK_GCE_METADATA=false
isolate=(unshare --net)
[[ $EUID == 0 ]] || isolate+=(--map-root-user)

# The synopsis writes a flag that takes a value as --flag=VALUE.
flags_of() {
  "${isolate[@]}" gcloud compute tpus "$@" --help </dev/null | sed 's/\x1b\[[0-9;]*m//g' |
    awk '/^[A-Z]/ { keep = /^(SYNOPSIS|GCLOUD WIDE FLAGS)/ } keep' |
    grep -oE -- '--[a-z][a-z-]*=?' | LC_ALL=C sort -u
}

sdk=$(dirname "$(readlink -f "$(command -v gcloud)")")/..
table=$(
  echo "# The flags of 'gcloud compute tpus GROUP VERB' in Google Cloud SDK $(<"$sdk/VERSION")."
  echo "# A trailing = marks a flag whose synopsis shows a value. Made by ${0##*/}."
  for command in tpu-vm\ {create,delete,list,scp,ssh} queued-resources\ {create,delete,list}; do
    flags=$(flags_of "${command% *}" "${command#* }") || exit
    echo "$command ${flags//$'\n'/ }"
  done
)
echo "$table" >"$(dirname "$0")/gcloud_flags.txt"
