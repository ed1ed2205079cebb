# The real CUDA module on a mock driver, which runs nothing but enforces each GPU's limits on shared
# memory, grids, clusters and TMA descriptors. It shows that what whet chooses can be launched.
# shellcheck shell=bash source=tests/support/support.sh
. "$(dirname "$0")/../support/support.sh"

mock=$build/tests/support/mock/.libs/libcuda.so.1
if [ ! -f "$mock" ]; then
    echo "skipped: this whet was built without CUDA"
    exit 77
fi

whet() {
    LD_PRELOAD=$mock "$build/cli/whet" "$@"
}

sweep() {
    LD_PRELOAD=$mock WHET_REQUIRE_GPU=1 "$build/tests/sweep/sweep" "$@" --device cuda --launch-only \
        --seed "${WHET_TEST_SEED:-14}"
}

step() {
    whet bench "$@" --train --device cuda --seconds 0
}

for architecture in 75 80 87 90; do
    WHET_MOCK_GPU=$architecture sweep models --count 40
    WHET_MOCK_GPU=$architecture sweep convolutions --count 250
done

# With the real NVRTC, the kernels that are chosen must also compile.
WHET_MOCK_GPU=75 WHET_MOCK_COMPILES=1 sweep convolutions --count 25
WHET_MOCK_COMPILES=1 sweep convolutions --count 70

# In each, two layers share a kernel but need different amounts of shared memory.
expect 0 'images/s' step mobilenet_v2 --batch 32
expect 0 'images/s' step mobilenetv3_large_100 --batch 96 --size 160x288 --precision bf16
expect 0 'images/s' step efficientnet_b0 --batch 64

# Detectors have gathers, scatters, a long top-k and nodes that run on the host.
expect 0 'images/s' step fpn_resnet18 --batch 4 --size 256
expect 0 'images/s' step dfine_nano --batch 4 --size 320

WHET_MOCK_SHARED_BYTES=49152 expect 0 'the next algorithm is used' step resnet50 --batch 64

WHET_MOCK_GPU=80 WHET_MOCK_CUDNN=91001 expect 0 'cuDNN 9.10.1.*attention' step vit_tiny_patch16_224:depth=10% --batch 2
WHET_MOCK_GPU=120 expect 0 'not using a GPU.*sm_120; install the CUDA toolkit 12.8' \
    whet bench resnet18:width=12% --size 32 --batch 1 --seconds 0

# A classifier with two classes needs only NVRTC, and with its kernels in the cache not even that.
make_images data
expect 0 saved whet finetune resnet18 data --size 64 --epochs 1 --device cpu -o tuned
predict=(whet bench tuned --device cuda --seconds 0 --cache-dir "$scratch/kept")
WHET_MOCK_LACKS=libnvrtc expect 1 'needs NVRTC, which could not be loaded' "${predict[@]}"
WHET_MOCK_LACKS=libcudnn,libcublasLt expect 0 'images/s' "${predict[@]}"
WHET_MOCK_LACKS=libcudnn,libcublasLt,libnvrtc expect 0 'images/s' "${predict[@]}"
WHET_MOCK_LOADS=$scratch/loads expect 0 'images/s' "${predict[@]}"
[ ! -f loads ] || fail "a predictor with a filled cache loaded $(cat loads)"
WHET_MOCK_LACKS=libcudnn expect 1 'needs cuDNN 9, which could not be loaded' step resnet18 --batch 4
WHET_MOCK_LACKS=libcublasLt expect 1 'problem: cuBLASLt is missing' whet doctor
