#!/usr/bin/env bash
# Stands in for vmrun in $LIMBER_BIN, so that the tests of the tools run on AArch64: it compiles the
# executable for NEON, once, and gives the pair to that machine's vmrun-lite under QEMU.
set -euo pipefail
native=$LIMBER_BIN/$(sha256sum <"$1" | cut -c -32).so
[[ -f $native ]] || "$LIMBER_BIN/vmcompile" "$1" --native "$native" --cpu neon
# This core has nothing beyond the first ARMv8.
exec qemu-aarch64 -cpu cortex-a53 "$LIMBER_BIN/../bin/vmrun-lite" "$@" --native "$native"
