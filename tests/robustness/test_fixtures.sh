# Files of format version 1, as whet 0.1.0 wrote them, still open and mean the same. They are never
# regenerated. resnet/ is 30 epochs on make_images' data; imported/ is its export, tuned once more.
# shellcheck shell=bash source=tests/support/support.sh
fixtures=$(realpath "$(dirname "$0")/../fixtures/v1")
. "$(dirname "$0")/../support/support.sh"

# An image between the classes, whose score is far from 0 and 1. x.npy is it, preprocessed.
printf 'P5 8 8 255\n%s' "$(printf '0HZ9k4Ma%.0s' {1..8})" >between.pgm

# From these files PyTorch gives 0.744483, and ONNX Runtime 0.845170.
while read -r model score; do
    expect 0 "\"index\": 1, \"label\": \"light\", \"score\": $score" \
        whet predict "$fixtures/$model" between.pgm --device cpu --json
done <<MODELS
resnet 0.7444[6-9]
resnet/checkpoint.safetensors 0.7444[6-9]
imported 0.8451[5-9]
MODELS

make_images data
mkdir run
cp "$fixtures/resnet/checkpoint.safetensors" run
expect 0 '^\{"epoch": 31, .*"top1": 1.0, .*"lr": 0.01\}' whet finetune \
    resnet18:depths=1-1-1-1,width=2% data -o run --resume --epochs 31 --device cpu --precision f32 --json
[ "$(grep -c '"epoch"' output)" = 1 ] || fail "the run started afresh"
[ "$(wc -l <run/metrics.jsonl)" = 31 ] || fail "the run's history was lost"
