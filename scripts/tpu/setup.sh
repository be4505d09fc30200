#!/usr/bin/env bash
# Usage: setup.sh NAME [OPTION ...]
#
# Copy this checkout to every worker and install it there with Python 3.11. The copy holds the
# tracked files and your own YAML files as they are on disk, and never .venv or runs/.
# Run it again after any change.
#

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"
parse_arguments '' "$@"
require_checkout
require_ready

staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
parcel=$staging/$remote_folder
mkdir "$parcel"
cp "$here/worker.sh" "$parcel"
pack_checkout >"$parcel/checkout.tar.gz"

tpus tpu-vm scp "$parcel" "$name:" --recurse --worker=all "${keep_alive[@]/#/--scp-flag=}"
on_worker all install "$(checkout_checksum)"
$dry_run || say "$name is set up"
