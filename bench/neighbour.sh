#!/usr/bin/env bash
# How much slower whet is on two cores when one busy process shares them.
# usage: bench/neighbour.sh [WHET]
set -euo pipefail
whet=${1:-cli/whet}
cases=("mobilenet_v3_large" "resnet18" "resnet50 --batch 16" "vit_small_patch16_224"
    "mobilenet_v3_large --batch 16 --train" "resnet18 --batch 16 --train")

step_ms() {
    taskset -c 0,1 "$whet" bench "$@" --device cpu --seconds 1 --json --quiet |
        sed -E 's/.*"ms_per_step": ([0-9.]+).*/\1/'
}

median() {
    printf '%s\n' "$@" | sort -g | sed -n "$((($# + 1) / 2))p"
}

taskset -c 0,1 sh -c 'while :; do :; done' &
neighbour=$!
trap 'kill -KILL $neighbour' EXIT
printf '| Case | Alone | Beside it | Times |\n|---|--:|--:|--:|\n'
for case in "${cases[@]}"; do
    read -ra words <<<"$case"
    alone=() busy=()
    for _ in 1 2 3; do
        kill -STOP $neighbour
        alone+=("$(step_ms "${words[@]}")")
        kill -CONT $neighbour
        busy+=("$(step_ms "${words[@]}")")
    done
    awk -v name="$case" -v a="$(median "${alone[@]}")" -v b="$(median "${busy[@]}")" \
        'BEGIN { printf "| %s | %.1f | %.1f | %.2f |\n", name, a, b, b / a }'
done
