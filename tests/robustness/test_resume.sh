# A run that is interrupted, killed or out of disk space leaves a checkpoint that gives the same bits.
# shellcheck shell=bash source=tests/support/support.sh
. "$(dirname "$0")/../support/support.sh"

device=${WHET_TEST_DEVICE:-cpu}
tune=(finetune 'efficientnet_b0:width=10%,depth=30%' 'synthetic:24,3' --size 16 --batch 8
    --device "$device" --deterministic --quiet --checkpoint-steps 1)
# A GPU keeps every thread, to compile its kernels.
[ "$device" != cpu ] || tune+=(--threads 1)

# signal_after_a_checkpoint SIGNAL OPTION...: at a random moment. Gives the run's exit status.
signal_after_a_checkpoint() {
    local signal=$1 pid status=0
    shift
    touch started
    "$build/cli/whet" "${tune[@]}" -o pieces "$@" >/dev/null 2>errors &
    pid=$!
    until [ pieces/checkpoint.safetensors -nt started ]; do
        kill -0 $pid || fail "the run ended by itself: $(cat errors)"
        sleep 0.005
    done
    sleep "0.0$((RANDOM % 4))$((RANDOM % 10))"
    kill "-$signal" $pid
    wait $pid 2>/dev/null || status=$?
    return $status
}

signal_after_a_checkpoint INT --epochs 100000 --warmup 0 --schedule constant || [ $? = 1 ]
grep -q 'goes on from there with --resume' errors || fail "Ctrl-C did not say how to go on"
for _ in $(seq "${WHET_TEST_KILLS:-50}"); do
    signal_after_a_checkpoint KILL --resume || [ $? = 137 ] || fail "$(cat errors)"
    expect 0 '3 classes' whet info pieces/checkpoint.safetensors
done

# A limit on file sizes fails writes as a full disk does.
cp pieces/checkpoint.safetensors last
(
    trap '' XFSZ
    ulimit -f 100
    expect 1 'cannot write pieces/checkpoint.safetensors' whet "${tune[@]}" -o pieces --resume
)
cmp last pieces/checkpoint.safetensors

epochs=$(($(wc -l <pieces/metrics.jsonl) + 2))
whet "${tune[@]}" -o pieces --resume --epochs $epochs >/dev/null
whet "${tune[@]}" -o whole --epochs $epochs --warmup 0 --schedule constant --checkpoint-steps 9999 >/dev/null
cmp whole/model.safetensors pieces/model.safetensors
[ "$(ls whole)" = "$(ls pieces)" ] || fail "files were left behind: $(ls pieces)"
