#!/usr/bin/env bash
# Times training on one MPI rank and on two, in turns. Each has one thread and 16 images.
# usage: ranks.sh [ROUNDS]
set -euo pipefail

rate() {
    mpirun --bind-to none -np "$1" "$(dirname "$0")/../cli/whet" bench resnet18 --train \
        --device cpu --precision f32 --threads 1 --batch $((16 * $1)) --json --quiet </dev/null |
        sed 's/.*"images_per_s": \([0-9.]*\).*/\1/'
}

for _ in $(seq "${1:-7}"); do
    one=$(rate 1)
    two=$(rate 2)
    awk "BEGIN {printf \"%.1f and %.1f images/s: %.2f times\n\", $one, $two, $two / $one}"
done
