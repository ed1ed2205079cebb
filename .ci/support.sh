# What .ci/packaging and .ci/release share. They run at the top of a git checkout, as root.
# shellcheck shell=bash

checkout=$PWD
jobs=$(nproc)
# shellcheck source=tests/support/support.sh
. tests/support/support.sh

step() {
    printf '\n== %s (at %d s)\n' "$1" "$SECONDS"
}

# Shows a command's output only if it fails.
quietly() {
    local log
    log=$(mktemp -p "$scratch")
    "$@" >"$log" 2>&1 || { tail -n 100 "$log" | cut -c 1-400 >&2 && fail "$*"; }
}

need_packages() {
    [ "$(dpkg-query -W -f='${Status}\n' "$@" 2>/dev/null | grep -c 'ok installed')" != $# ] || return 0
    quietly apt-get update
    DEBIAN_FRONTEND=noninteractive quietly apt-get install -y --no-install-recommends "$@"
}

# unpack_tarball DIRECTORY: what `make dist` gives.
unpack_tarball() {
    [ -f "$checkout/Makefile" ] || quietly "$checkout/bootstrap" build
    quietly make -C "$checkout" dist distdir=whet-unpacked
    mkdir "$1"
    tar -xf "$checkout/whet-unpacked.tar.gz" -C "$1" --strip-components=1
    rm "$checkout/whet-unpacked.tar.gz"
}

# install_from SOURCE PREFIX [OPTION...]: builds outside the source, and keeps only what is installed.
install_from() {
    local objects=$scratch/objects
    mkdir "$objects"
    (cd "$objects" && quietly "$1/configure" --enable-werror --prefix="$2" "${@:3}")
    quietly make -C "$objects" -j"$jobs" install
    rm -r "$objects"
}

# run_main_job PREFIX: leaves images in data/, and a model fine-tuned on them in tuned/.
run_main_job() {
    make_images data
    expect 0 'saved the model' "$1/bin/whet" finetune resnet18 data --size 16 --epochs 12 \
        --precision f32 --overwrite -o tuned
    expect 0 '"label": "light"' "$1/bin/whet" predict tuned data/light/1.pgm --top 1 --json
    expect 0 '"label": "dark"' "$1/bin/whet" predict tuned data/dark/1.pgm --top 1 --json
}

# run_example PROGRAM: a build of examples/finetune.c, after the main job.
run_example() {
    expect 0 'light/1.pgm: light' "$1" tuned data "$(mktemp -d -p .)" data/light/1.pgm
}

# guide_block PAGE N: the commands in a guide's Nth block of sh.
guide_block() {
    awk -v wanted="$2" '/^```/ {inside = /^```sh$/ && ++count == wanted; next} inside' \
        "$checkout/docs/guides/$1.md"
}
