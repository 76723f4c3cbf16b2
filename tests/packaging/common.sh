#!/bin/bash
# What `run` and `install` share: a folder outside the checkout, and a server that ends with the script.
set -euo pipefail

checkout=$(realpath "$(dirname "$0")/../..")
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-$checkout/target}")
export CARGO_TARGET_DIR
outside=$(mktemp -d)
server=

stop_server() {
    if [ -n "$server" ]; then
        kill "$server"
        wait "$server"
        server=
    fi
}
trap 'stop_server; rm -rf "$outside"' EXIT

# Starts that binary in the present folder, and points RINGPOST_SERVER at it.
start_server() {
    rm -f ready
    mkfifo ready
    "$1" --port 0 --http-port 0 --cores 2 >ready &
    server=$!
    sed '/^ringpost listening on /q' ready >announced
    RINGPOST_SERVER=$(sed -n 's/^ringpost listening on //p' announced)
    export RINGPOST_SERVER
    [ -n "$RINGPOST_SERVER" ]
}
