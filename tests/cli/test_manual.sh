# --help, the manual page and completion agree, and the examples that they give run.
# shellcheck shell=bash source=tests/support/support.sh
source=$(realpath "$(dirname "$0")/../..")
. "$(dirname "$0")/../support/support.sh"

# shellcheck source=cli/completion/whet
. "$source/cli/completion/whet"

# offers WORD...: what completes the last word.
offers() {
    COMP_WORDS=(whet "$@") COMP_CWORD=$#
    _whet whet "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
    echo "${COMPREPLY[*]}"
}

expect 0 '^data download devices doctor$' offers d
expect 0 '^--epochs --ema --encoding$' offers finetune --e
expect 0 '^--trace$' offers bench --trac
expect 0 '^--output$' offers run --o
expect 0 '^f32 fp16$' offers predict --precision f
expect 0 '^auto new extend none$' offers finetune --head ''
expect 0 '^$' offers predict --json ''

# Each --help has its own options and defaults, but scripts may pass the device's to any command.
expect 0 '--batch N +images at once \(1\)$' whet bench --help
! whet predict --help | grep -E 'DATA|check|bench|--epochs' || fail "predict explains other commands"
! whet export --help | grep -e --device || fail "export runs on no device"
expect 0 '^cpu ' whet devices --precision f32 --always-tune --threads 1
expect 2 "'whet export' does not take --batch" whet export resnet18 --batch 2

# The files that the examples name. A directory serves as the hub.
make_images photos
cp photos/light/1.pgm new.jpg
printf '%s\n' photos/*/* | awk -F/ '{print $0 "," $2}' >labels.csv
cp "$source/tests/fixtures/v1/x.npy" .
mkdir -p hub/timm/resnet18.a1_in1k/resolve
cp -r "$source/tests/fixtures/v1/resnet" hub/timm/resnet18.a1_in1k/resolve/main
whet export "$source/tests/fixtures/v1/resnet" -o net.onnx
unset HF_HUB_CACHE HF_HUB_OFFLINE HF_TOKEN
export HF_ENDPOINT=file://$scratch/hub HF_HOME=$scratch/home

manual=$(sed 's/\\-/-/g; s/\\&//g' "$build/cli/whet.1")
for command in $(offers '' | sed 's/--[a-z]*//g'); do
    for wanted in "\\fBwhet $command\\fR" $(offers "$command" --); do
        [[ $manual == *"${wanted/%\\fR/}\\fR"* ]] || fail "the manual lacks $wanted"
    done
    mapfile -t examples < <(whet "$command" --help | sed '1,/^Examples:/d; s/^  //')
    [ ${#examples[@]} -gt 0 ] || fail "$command has no example"
    for example in "${examples[@]}"; do
        [[ $manual == *"$example"* ]] || fail "the manual lacks the example '$example'"
        # Each fine-tuning starts afresh, but for the one that goes on from the first.
        read -ra words <<<"${example/net.onnx labels.csv -o tuned/net.onnx labels.csv -o other}"
        [ "$command" != bench ] || words+=(--seconds 0)
        "${words[@]}" --device cpu --precision f32 >output 2>&1 || fail "$example: $(cat output)"
    done
done
