#!/usr/bin/env bash
# Runs fuzz targets one after another. An input that fails is left beside the program.
# usage: run.sh PROGRAM SECONDS [TARGET...]
set -euo pipefail

program=$(realpath "$1")
seconds=$2
shift 2
[ $# -gt 0 ] || set -- onnx checkpoint config safetensors image recordio list boxes polygons npy exif

# In memory where possible, since every saved file is synced.
scratch=$(mktemp -d -p /dev/shm 2>/dev/null || mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export ASAN_OPTIONS=allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1
export OPENBLAS_NUM_THREADS=1

for target in "$@"; do
    mkdir -p "$scratch/$target/seeds"
    cd "$scratch/$target"
    # ONNX's own test models, where they are installed, reach every operator.
    if [ "$target" = onnx ] && [ -d /usr/share/libonnx-testdata ]; then
        find /usr/share/libonnx-testdata -name '*.onnx' -size -8 -exec sh -c \
            'for file; do cp "$file" "seeds/$(basename "${file%/*}")"; done' sh {} +
    fi
    if ! WHET_FUZZ_TARGET=$target "$program" seeds -seed="${FUZZ_SEED:-1}" -max_len=16384 \
        -max_total_time="$seconds" -timeout=30 -rss_limit_mb=2048 -malloc_limit_mb=2049 \
        -artifact_prefix="$(dirname "$program")/$target-" 2>log; then
        tail -n 100 log >&2
        exit 1
    fi
    echo "$target: $(grep DONE log)"
done
