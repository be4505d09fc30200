#!/usr/bin/env bash
# Usage: logs.sh NAME [OPTION ...]
#
# Print the end of the run's log and follow it until the run ends. Ctrl-C leaves the run going.
#
#   --worker N         the worker whose log to read (default: 0)

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"
parse_arguments '--worker' "$@"
[[ $worker =~ ^[0-9]+$ ]] || mistake "--worker takes a number, not '$worker'"
require_ready

on_worker "$worker" follow
