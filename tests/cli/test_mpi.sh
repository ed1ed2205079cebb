# Several processes under mpirun, on this machine's loopback. With WHET_TEST_DEVICE=cuda the ranks
# share one GPU, and tell NCCL that they are on different hosts.
# shellcheck shell=bash source=tests/support/support.sh
. "$(dirname "$0")/../support/support.sh"

{ command -v mpirun >/dev/null && [ -f "$WHET_MODULE_DIR/whet_mpi.so" ]; } || skip "MPI is not installed"
device=${WHET_TEST_DEVICE:-cpu}
deadline=${WHET_TEST_DEADLINE:-2}
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp
export OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo NCCL_SOCKET_IFNAME=lo

# ranks COUNT COMMAND...: each rank leaves its process number in pid.RANK.
ranks() {
    local count=$1
    shift
    # shellcheck disable=SC2016
    mpirun --oversubscribe --bind-to none -np "$count" \
        sh -c 'export NCCL_HOSTID=host$OMPI_COMM_WORLD_RANK; echo $$ >pid.$OMPI_COMM_WORLD_RANK; exec "$@"' rank "$@" </dev/null
}

tune=("$build/cli/whet" finetune 'resnet18:width=6%,depths=1-1-1-1' 'synthetic:21,3' --size 32 --batch 6
    --device "$device" --precision f32 --threads 1 --sync-bn)

part_equal() {
    local count
    for count in 2 3 4; do
        expect 0 'PASSED.* 1 test' ranks $count "$build/tests/unit/test_parallel" 'ranks_*'
        grep error output
    done
}

part_runs() {
    expect 0 '"epoch": 2' ranks 4 "${tune[@]}" -o four --epochs 2 --json
    [ "$(grep -c '"epoch": 2' output)" = 1 ] || fail "more ranks than one printed"
    expect 0 'resuming after 2 epochs' ranks 3 "${tune[@]}" -o four --epochs 3 --resume

    # Five images in batches of two leave ranks without any.
    local evaluate=("$build/cli/whet" eval four 'synthetic:20,3' --batch 2 --device "$device" --precision f32 --json -q)
    expect 0 '"count": 5' ranks 3 "${evaluate[@]}"
    [ "$(grep -o '"top1.*' output)" = "$("${evaluate[@]}" | grep -o '"top1.*')" ] || fail "three ranks count otherwise than one"

    # shellcheck disable=SC2016
    local odd=(sh -c '[ $OMPI_COMM_WORLD_RANK = 0 ] || set -- "$@" $0; exec "$@"')
    expect 1 'replicas 0 and 1 disagree on the option rate' ranks 2 "${odd[@]}" --lr=0.1 "${tune[@]}" -o other
    expect 1 "replica 1 failed: cannot freeze 'nothing'" ranks 2 "${odd[@]}" --freeze=nothing "${tune[@]}" -o other
}

# lose_a_rank SIGNAL VICTIM OPTION...: recovery keeps mpirun from ending the others, so they must notice.
lose_a_rank() {
    local signal=$1 victim=$2 rank start launcher
    shift 2
    touch started
    OMPI_MCA_orte_enable_recovery=1 OMPI_MCA_orte_max_restarts=0 \
        ranks 4 "${tune[@]}" -o lost --checkpoint-steps 2 --timeout "$deadline" -q "$@" >/dev/null 2>errors &
    launcher=$!
    until [ lost/checkpoint.safetensors -nt started ]; do
        kill -0 $launcher || fail "the run ended by itself: $(cat errors)"
        sleep 0.02
    done
    sleep "0.0$((RANDOM % 10))"
    kill "-$signal" "$(cat "pid.$victim")"
    start=$(date +%s%3N)
    for rank in 0 1 2 3; do
        while [ $rank != "$victim" ] && kill -0 "$(cat pid.$rank)" 2>/dev/null; do
            [ $(($(date +%s%3N) - start)) -lt 60000 ] || fail "rank $rank hangs after $signal to rank $victim"
            sleep 0.02
        done
    done
    echo "$signal to rank $victim: the rest ended after $(($(date +%s%3N) - start)) ms"
    kill -KILL "$(cat "pid.$victim")" 2>/dev/null || true
    wait $launcher || true
    [ "$(grep -c "^whet: .*replica $victim did not answer" errors)" = 3 ] || fail "not all named rank $victim: $(cat errors)"
}

part_losses() {
    local round signals=(KILL STOP)
    lose_a_rank STOP 3 --epochs 100000
    for round in $(seq 2 "${WHET_TEST_LOSSES:-4}"); do
        lose_a_rank "${signals[round % 2]}" $((round / 2 % 4)) --resume
    done
    touch lost/metrics.jsonl
    expect 0 'resuming after' ranks 2 "${tune[@]}" -o lost --resume --epochs $(($(wc -l <lost/metrics.jsonl) + 1))
}

for part in ${WHET_TEST_PARTS:-equal runs losses}; do
    "part_$part"
done
