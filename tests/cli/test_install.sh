# Installs, moves the installed tree, and builds and runs the examples there with pkg-config alone.
# shellcheck shell=bash source=tests/support/support.sh
source=$(realpath "$(dirname "$0")/../..")
examples=$source/examples
. "$(dirname "$0")/../support/support.sh"

unset WHET_MODULE_DIR
"$MAKE" -s -C "$build" install DESTDIR="$scratch/staged" >install.log
mv staged root
PKG_CONFIG_PATH=$(dirname "$(find "$scratch/root" -name whet.pc)")
export PKG_CONFIG_PATH
library=$(find "$scratch/root" -name libwhet.so)
installed=$(find "$scratch/root" -path '*/bin/whet')
[ -f "$(find root -name first-run.md)" ] || fail "the manual was not installed"

# Only a tree for /usr has fixed paths.
if grep -q '^prefix=/usr' "$PKG_CONFIG_PATH/whet.pc"; then
    export PKG_CONFIG_SYSROOT_DIR=$scratch/root
else
    expect 0 "$scratch/root/.*libwhet.so" ldd "$installed"
    expect 0 'No problem was found' "$installed" doctor
fi
read -ra flags < <(pkg-config --cflags --libs whet)
# For the loader's own directories, whet.pc gives no rpath.
LD_LIBRARY_PATH=$(dirname "$library")${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export LD_LIBRARY_PATH

$CC -std=c11 -Wall -Werror "$examples/anomalies.c" "${flags[@]}" -o anomalies
$CC -std=c11 -Wall -Werror "$examples/count.c" "${flags[@]}" -o count
$CC -std=c11 -Wall -Werror "$examples/finetune.c" "${flags[@]}" -o finetune
$CC -std=c11 -Wall -Werror "$examples/graph.c" "${flags[@]}" -o graph
$CXX -std=c++17 -Wall -Werror "$examples/steps.cpp" "${flags[@]}" -o steps

make_images data
expect 0 'saved' whet finetune resnet18 data --size 16 --epochs 1 -o start
expect 0 'light/1.pgm: light' ./finetune start data tuned data/light/1.pgm
expect 0 'step 300: mean squared error 0.000' ./graph
expect 0 'a scratched frame looks scratched' ./steps
grep -q 'a good frame looks good' output || fail "every frame looks scratched"

if [ -n "${CI:-}" ] || [ -d "$WHET_TEST_DATA" ]; then
    expect 0 '^ +1 dog$' ./count "$WHET_TEST_DATA"/{onnx/yolox-nano.onnx,voc/images/2008_002536.jpg}
    expect 0 '^anomalous: ' ./anomalies "$WHET_TEST_DATA"/{onnx/squeezenet-fp16.onnx,tiles/test/good,voc/images/2008_002536.jpg}
fi

# The README's example is a list of calls, each of which must succeed.
# shellcheck disable=SC2016
{
    echo '#include <whet/whet.h>
int main(void) { whet_device *device; whet_model *pretrained, *tuned; whet_dataset *data;'
    sed -n '/^```c$/,/^```$/{/^```/d; s/^\(whet_[a-z_]*(.*)\);/if (\1) return 1;/; p}' "$source/README.md"
    echo '}'
} >readme.c
$CC -std=c11 -Wall -Werror readme.c "${flags[@]}" -o readme
rm -r tuned
cp -r data photos
cp start/model.safetensors resnet18.safetensors
cp start/config.json .
./readme || fail "the README's example failed"
expect 0 '"index": 1, "label": "light"' whet predict tuned data/light/1.pgm --top 1 --json

if nm -D --defined-only "$library" | grep -v ' whet_'; then
    fail "the library exports names that do not start with whet_"
fi
if objdump -p "$library" | grep 'NEEDED.*lib\(cu\|nv\|dnnl\|openblas\)'; then
    fail "the library links one that it should load only when it is needed"
fi
