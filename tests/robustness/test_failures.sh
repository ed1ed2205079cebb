# Four training jobs of kinds that are known to crash or go wrong in other frameworks. They are small
# and on the CPU, unless WHET_TEST_DEVICE names a GPU and WHET_TEST_REAL_SIZE is set. WHET_TEST_JOBS
# picks those whose names start with it.
# shellcheck shell=bash source=tests/support/support.sh
. "$(dirname "$0")/../support/support.sh"

device=${WHET_TEST_DEVICE:-cpu}
# On a CPU, only the reference computes in fp16.
half=${device/cpu/ref}
[ -d "$WHET_TEST_DATA/recordio" ] || skip "$WHET_TEST_DATA/recordio is missing"

# WHET_TEST_WRAPPER, such as compute-sanitizer, runs each command.
whet() {
    ${WHET_TEST_WRAPPER:-} "$build/cli/whet" "$@"
}

# sized SMALL REAL
sized() {
    if [ -n "${WHET_TEST_REAL_SIZE:-}" ]; then echo "$2"; else echo "$1"; fi
}

# The second epoch's loss must be a number, and below the first's.
expect_learning() {
    expect 0 '"epoch": 2, "loss": [0-9]' whet finetune "$@" --epochs 2 --overwrite --json --threads "$(sized 1 2)"
    sed -n 's/^{"epoch": ., "loss": \([^,]*\),.*/\1/p' output | tr '\n' ' ' | awk '{ exit !($2 < $1) }' ||
        fail "the loss did not fall: $(cat output)"
}

job_densenet_in_fp16_from_recordio_reduced_on_the_device() {
    expect_learning "$(sized densenet121:growth=4,depths=1-1-1-1 densenet121)" "$WHET_TEST_DATA/recordio/chars/val.rec" \
        --size "$(sized 32 224)" --batch 64 --lr 0.002 --precision fp16 --device "$half,$half" --reduce device -o 1
    grep -q 'reduce through direct copies' output || fail "the path was not the device's"
}

job_resnet_in_f32_on_four_devices_with_top_5_and_a_step_schedule() {
    expect_learning "$(sized resnet101:width=6%,depths=1-1-2-1 resnet101)" synthetic:160,8 --size "$(sized 48 224)" \
        --batch 16 --precision f32 --device "$device,$device,$device,$device" --milestones 1 --lr 0.0002 -o 2
    # Image n goes in the folder of its nth likeliest class, so 1 of 8 is right, and 5 are in the top 5.
    local place label
    for place in 1 2 3 4 5 6 7 8; do
        printf 'P5 8 8 255\n%s' "$(printf '%s' "$place" | sha256sum | head -c 64)" >image.pgm
        expect 0 image.pgm whet predict 2 image.pgm --top 8 --device "$device" --precision f32 -q
        label=$(sed -n 's/^  [0-9.]*  //p' output | sed -n "${place}p")
        mkdir -p {ranked/train,ranked/val}/"$label"
        cp image.pgm "ranked/train/$label/$place.pgm"
        cp image.pgm "ranked/val/$label/$place.pgm"
    done
    expect 0 '"top1": 0.125, "top5": 0.625' whet eval 2 ranked --device "$device" --precision f32 --json
}

job_mobilenet_in_mixed_precision_and_channels_last_on_two_replicas() {
    expect_learning "$(sized mobilenet_v3_small:width=25% mobilenet_v3_large)" synthetic:96,3 --size "$(sized 32 224)" \
        --batch 16 --precision fp16 --layout nhwc --device "$half,$half" -o 3
}

job_fcn_with_sync_batch_norm_agrees_on_both_paths() {
    local path
    for path in host device; do
        expect_learning "$(sized fcn_resnet50:width=6%,depths=1-1-1-1 fcn_resnet50)" synthetic:5,3 --size "$(sized 48 480)" \
            --batch 2 --sync-bn --schedule poly --device "$device,$device" --deterministic --reduce $path -o $path
    done
    cmp host/model.safetensors device/model.safetensors
}

for job in $(compgen -A function "job_${WHET_TEST_JOBS:-}"); do
    $job
    echo "ok: $job"
done
