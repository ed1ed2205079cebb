# Drawn models and convolutions on the CPU, against the reference. WHET_TEST_SEED draws others.
# shellcheck shell=bash source=tests/support/support.sh
. "$(dirname "$0")/../support/support.sh"

export OMP_WAIT_POLICY=passive

sweep() {
    "$build/tests/sweep/sweep" "$@" --seed "${WHET_TEST_SEED:-14}"
}

for precision in f32 bf16; do
    status=0
    sweep convolutions --precision $precision --count 1500 &&
        sweep models --precision $precision --count 80 || status=$?
    # 77 is for a CPU without bf16, and the sweep has said so.
    [ "$precision $status" = "bf16 77" ] || [ $status = 0 ] || fail "a sweep in $precision failed"
done

# A strided 1x1 weight gradient of one channel, which oneDNN 2's first choice gets wrong on AVX2.
WHET_TEST_SEED=12 sweep convolutions --precision f32 --first 1691 --count 1
