# What the shell tests share. They start in the build directory, and work in a scratch one.
# shellcheck shell=bash
set -euo pipefail

build=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export XDG_CACHE_HOME=$scratch/cache
# Only test_host needs it. With it, glibc leaks in the newlocale that libcurl's p11-kit calls.
unset LOCPATH

whet() {
    "$build/cli/whet" "$@"
}

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# expect STATUS PATTERN COMMAND...: the command must exit so, and print a line that matches. No
# algorithm may fall back to the next, unless the pattern asks for that.
expect() {
    local wanted=$1 pattern=$2 status=0
    shift 2
    "$@" >output 2>&1 || status=$?
    if [ "$status" != "$wanted" ] || ! grep -qE -- "$pattern" output; then
        cat output >&2
        fail "$* gave $status, and should give $wanted with '$pattern'"
    fi
    local fallback='the next algorithm is used'
    [[ $pattern == *"$fallback"* ]] || ! grep "$fallback" output >&2 || fail "$* fell back"
}

# make_images DIRECTORY: the classes "dark" and "light", with six 8x8 grey images each.
make_images() {
    local i
    mkdir -p "$1/dark" "$1/light"
    for i in 1 2 3 4 5 6; do
        printf 'P5 8 8 255\n%64s' "$i" >"$1/dark/$i.pgm"
        printf 'P5 8 8 255\n%64s' "$i" | sed '2y/ /~/' >"$1/light/$i.pgm"
    done
}

# Ends a test that cannot run here. In CI that is a failure.
skip() {
    [ -z "${CI:-}" ] || fail "$*"
    echo "skipped: $*"
    exit 77
}
