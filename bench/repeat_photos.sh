#!/usr/bin/env bash
# Makes a data set of any size from a flat directory of JPEG files, as lists that repeat them.
# usage: repeat_photos.sh PHOTOS DIRECTORY COUNT
set -euo pipefail

mkdir -p "$2"
find -L "$(realpath "$1")" -maxdepth 1 -iname '*.jp*g' | sort | awk '{print $0 "\t" NR}' >"$2/val.tsv"
awk -v count="$3" '{row[NR] = $0} END {for (i = 0; i < count; i++) print row[i % NR + 1]}' \
    "$2/val.tsv" >"$2/train.tsv"
