# The whet command: its main job, its messages and its exit statuses.
# shellcheck shell=bash source=tests/support/support.sh
. "$(dirname "$0")/../support/support.sh"

make_images data
tune=(finetune resnet18:depths=1-1-1-1 data --size 16 --epochs 12 --device cpu)
expect 0 '^\{"epoch": 12, "loss": [0-9.e-]+, "top1": 1.0' whet "${tune[@]}" -o tuned --json
expect 1 'already exists.*--overwrite' whet "${tune[@]}" -o tuned
expect 0 '"file": "data/light/1.pgm", "top": \[\{"index": 1, "label": "light"' \
    whet predict tuned data/light/1.pgm --json
expect 0 '"count": 12, .*"top1": 1.0' whet eval tuned/model.safetensors data --json
expect 0 '2 classes: dark; light' whet info tuned
expect 0 '"ok": true' whet check tuned data/dark/1.pgm data/light/2.pgm --device cpu --json
# Each of these gives OpenBLAS fewer threads than it asks for.
for setting in OMP_THREAD_LIMIT=3 OMP_DYNAMIC=true OMP_MAX_ACTIVE_LEVELS=0; do
    expect 0 '"ok": true' env $setting timeout 120 "$build/cli/whet" check \
        resnet18:depths=1-1-1-1,width=25% --size 64 --batch 2 --device cpu --threads 4 --json
done
expect 0 '"ms_per_step": [0-9].*"peak_bytes": [1-9]' whet bench tuned --train --batch 2 --seconds 0 --json
expect 0 '^cpu ' whet devices

expect 0 '"embedding": \[([0-9.e-]+, ){511}[0-9.e-]+\]' whet predict tuned data/dark/1.pgm --embed --json

# Names stay text in the report. The last image is a mistake, so that it is shown.
mkdir odd
cp -r data/dark 'odd/<b>&"dark"'
cp -r data/light odd/light
cp -r odd val && mkdir both && mv odd both/train && mv val both/val
cp data/dark/1.pgm 'both/val/light/<i>.pgm'
expect 0 'report.html' whet finetune 'resnet18:width=12%' both --size 16 --epochs 12 -o named
grep -q '&#60;b&#62;&#38;&#34;dark&#34;.*&#60;i&#62;.pgm' named/report.html || fail "no mistake in the report"
[ "$(wc -l <named/metrics.jsonl)" = 12 ] || fail "metrics.jsonl lacks epochs"

expect 0 '"miou": [01]' whet finetune 'resnet18:width=12%' synthetic:4,2 --arch deeplabv3 --epochs 1 -o masks --json
expect 0 '"overlay": "out/1.overlay.png"' whet predict masks data/dark/1.pgm -o out --json
expect 1 'would both write 1\.\*\.png' whet predict masks data/dark/1.pgm data/light/1.pgm -o out

# A run resumes with the same preprocessing, and for as many epochs as it is asked.
small=(finetune 'resnet18:depths=1-1-1-1,width=6%' data -o resumed --device cpu)
prepared=(--size 16 --fit stretch --bgr --mean '0.1,117,124.3' --std 57.12)
expect 0 'epoch +2/2 ' whet "${small[@]}" "${prepared[@]}" --epochs 2 --gamma 0.5 --lr 0.002
tail -n 1 resumed/metrics.jsonl | grep -q '"lr": *0.001[,}]' || fail "--gamma did not halve the rate"
expect 1 'schedule step, not cosine' whet "${small[@]}" --resume --schedule cosine
expect 0 'epoch +3/3 ' whet "${small[@]}" "${prepared[@]}" --resume --epochs 3
grep -q "keeping the checkpoint's .*schedule, gamma, rate" output || fail "the kept options were not named"
for change in size=24 fit=letterbox mean=0 std=57; do
    expect 1 "has another ${change%=*};" whet "${small[@]}" "${prepared[@]}" --resume "--$change"
done
expect 1 'has another size;' whet "${small[@]}" --resume --size 224
expect 1 'another order of channels' whet "${tune[@]}" -o tuned --resume --bgr
expect 0 'epoch 10/10 ' whet "${small[@]}" --resume --epochs 10 --size 16
grep -q '"channels": "bgr"' resumed/config.json || fail "the preprocessing was not the checkpoint's"

# A file that cannot be read does not cost the others their answers.
echo text >'not "an" image.jpg'
expect 1 'not "an" image.jpg: this is not a JPEG' whet predict tuned 'not "an" image.jpg' data/dark/1.pgm
grep -q '  dark$' output || fail "the second image got no answer"

cp -r data damaged
echo text >damaged/dark/7.jpg
expect 1 'damaged/dark/7.jpg: this is not a JPEG' whet eval tuned damaged
expect 0 'left out 1 of 13 images' whet eval tuned damaged --skip-bad --json
grep -q 'skipped: damaged/dark/7.jpg' output || fail "the bad image was not listed"
grep -q '"count": 12, ' output || fail "the good images were not all counted"

expect 2 "there is no command 'train'" whet train
expect 2 'must be a whole number' whet finetune resnet18 data -o x --epochs ten
expect 2 'only with --schedule step' whet finetune resnet18 data -o x --milestones 3 --schedule cosine
expect 2 'only with --schedule poly' whet finetune resnet18 data -o x --gamma 0.5 --power 2
expect 2 'writes only ONNX' whet export tuned -o tuned/model.safetensors
expect 2 'does not take --epochs' whet predict tuned x.jpg --epochs 1
expect 2 "there is no device 'tpu'" whet bench resnet18 --device tpu
expect 1 "cannot freeze 'layer9'" whet "${tune[@]}" -o other --freeze layer9
CUDA_VISIBLE_DEVICES='' expect 1 'CUDA is not available.*--device cpu' whet bench resnet18 --device cuda

# A directory of files serves as the hub.
mkdir -p hub/me/net/resolve
cp -r tuned hub/me/net/resolve/main
unset HF_HUB_CACHE HF_HUB_OFFLINE HF_TOKEN
export HF_ENDPOINT=file://$scratch/hub HF_HOME=$scratch/home
HF_HUB_OFFLINE=1 expect 1 'not in the cache' whet info hf:me/net
expect 0 'downloading me/net' whet info hf:me/net
rm -r hub
expect 0 '2 classes: dark; light' whet info hf:me/net
expect 1 'cannot download' whet info hf:me/other
expect 2 'not of the form' whet info hf:../net
