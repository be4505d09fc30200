#!/usr/bin/env bash
# Usage: stop.sh NAME [OPTION ...]
#
# Tell the run to save a checkpoint and exit, and wait until it has. A run that takes more than
# five minutes over it is killed. The TPU stays, and launch.sh resumes the run.
#

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"
parse_arguments '' "$@"
require_ready

on_worker all stop
$dry_run || say "no run is going on $name now"
