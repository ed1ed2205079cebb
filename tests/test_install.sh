# Installs to a fresh prefix, and builds and runs the examples there with pkg-config alone.
# shellcheck shell=bash source=tests/support.sh
examples=$(realpath "$(dirname "$0")/../examples")
. "$(dirname "$0")/support.sh"

unset WHET_MODULE_DIR
"$MAKE" -s -C "$build" install DESTDIR="$scratch/root" >install.log
PKG_CONFIG_PATH=$(dirname "$(find "$scratch/root" -name whet.pc)")
export PKG_CONFIG_PATH
read -ra flags < <(PKG_CONFIG_SYSROOT_DIR=$scratch/root pkg-config --cflags --libs whet)
library=$(find "$scratch/root" -name libwhet.so)
LD_LIBRARY_PATH=$(dirname "$library")${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export LD_LIBRARY_PATH

$CC -std=c11 -Wall -Werror "$examples/finetune.c" "${flags[@]}" -o finetune
$CC -std=c11 -Wall -Werror "$examples/graph.c" "${flags[@]}" -o graph
$CXX -std=c++17 -Wall -Werror "$examples/steps.cpp" "${flags[@]}" -o steps

make_images data
expect 0 'saved' whet finetune resnet18 data --size 16 --epochs 1 -o start
expect 0 'light/1.pgm: light' ./finetune start data tuned data/light/1.pgm
expect 0 'step 300: mean squared error 0.000' ./graph
expect 0 'a scratched frame looks scratched' ./steps
grep -q 'a good frame looks good' output || fail "every frame looks scratched"

if nm -D --defined-only "$library" | grep -v ' whet_'; then
    fail "the library exports names that do not start with whet_"
fi
if objdump -p "$library" | grep 'NEEDED.*lib\(cu\|nv\)'; then
    fail "the library links CUDA, so it would not load without it"
fi
