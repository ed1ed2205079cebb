# whet predict on folders and with --csv, and what names may send to a terminal.
# shellcheck shell=bash source=tests/support/support.sh
fixtures=$(realpath "$(dirname "$0")/../fixtures/v1")
. "$(dirname "$0")/../support/support.sh"
export LC_ALL=C

# same WHAT EXPECTED ACTUAL
same() {
    [ "$2" = "$3" ] || fail "$1 is '$3', and should be '$2'"
}

# place IMAGE PATH...
place() {
    local path
    for path in "${@:2}"; do
        mkdir -p -- "$(dirname -- "$path")"
        cp -- "$1" "$path"
    done
}

predict() {
    whet predict "$@" --device cpu --precision f32 --threads 1 -q
}

# The first column of the table, on one line.
files() {
    predict "$@" --csv | sed '1d; s/,.*//' | xargs
}

# rename_classes MODEL COPY DARK LIGHT: the names are as JSON has them, escaped for sed.
rename_classes() {
    mkdir "$2"
    cp "$1"/model.* "$2"
    sed "s/\"dark\"/\"$3\"/; s/\"light\"/\"$4\"/" "$1/config.json" >"$2/config.json"
}

make_images data
dark=data/dark/1.pgm light=data/light/1.pgm
tiny=('resnet18:depths=1-1-1-1,width=12%' --size 16 --device cpu --threads 1 -q)
whet finetune "${tiny[@]}" data --epochs 12 --batch 4 -o classes >output 2>&1
whet finetune "${tiny[@]}" data --epochs 12 --batch 4 --multi-label --keep-last -o labels >output 2>&1
whet finetune "${tiny[@]}" synthetic:4,2 --epochs 1 --arch fcn -o masks >output 2>&1

# Folders follow a data set's rules, and each is sorted.
place $dark tree/{b.PNG,a/x.jpg,c/x.jpg,.hidden.jpg,.git/x.jpg,__MACOSX/x.jpg,notes.txt,d.jpg/e.png}
ln -s a tree/link
same "the list" "$light tree/a/x.jpg tree/b.PNG tree/c/x.jpg tree/d.jpg/e.png tree/link/x.jpg" \
    "$(files classes $light tree/ --batch 4)"
same "a folder's output" "$(predict classes data/*/* --json)" "$(predict classes data --json)"
place $dark deep/1/2/3/4/5/6/7/8/x.jpg
same "the deepest image" deep/1/2/3/4/5/6/7/8/x.jpg "$(files classes deep)"
mkdir deep/1/2/3/4/5/6/7/8/9 loop empty
ln -s . loop/a && ln -s . loop/b
expect 1 '8/9/ is over 8 folders deep' predict classes deep
expect 1 'is there a loop of links' predict classes loop
expect 1 'empty holds no images' predict classes empty
expect 1 'empty holds no images' predict classes empty tree
grep -q tree/b.PNG output || fail "an empty folder cost another its answers"
mkdir bad && mkfifo bad/1.jpg && ln -s nowhere bad/2.jpg && cp $dark bad/3.jpg
expect 1 '^bad/3.jpg,dark,' predict classes bad --csv
same "the count of bad files" 2 "$(grep -c '^whet: .*bad/[12].jpg' output)"

# Masks keep their images' places, and are not taken for images.
place $light tree/a/x.png
for run in first second; do
    predict masks tree/a tree/c -o tree/a/out --csv >table
    same "the $run run's masks" "mask $(printf 'tree/a/out/%s.mask.png ' a/x.jpg a/x.png c/x | xargs)" \
        "$(cut -d, -f2 table | xargs)"
done
same "the count of pictures" 6 "$(find tree/a/out -type f | wc -l)"
place $dark flat/x.jpg
predict masks flat -o flat >output
same "the folder's images" flat/x.jpg "$(files masks flat -o flat)"
same "the wildcard's images" flat/x.jpg "$(files masks flat/* -o flat)"
same "the folder" "x.jpg x.mask.png x.overlay.png" "$(cd flat && echo *)"
expect 1 'no images but masks' predict masks tree/a/out
expect 1 'would both write x\.\*\.png' predict masks flat tree/c/x.jpg -o clash
[ ! -e clash ] || fail "a refused run wrote something"

# The table's numbers are those of --json.
numbers() {
    predict "$@" --json | grep -oE '(: |\[|, )-?[0-9]+(\.[0-9]+(e-?[0-9]+)?|e-[0-9]+)' |
        sed -E 's/^[^0-9-]*//; s/\.0$//; s/e-([0-9])$/e-0\1/' | xargs
}
# test_novelty.py checks the last two columns.
without_novelty() {
    sed -E 's/,[^,]*,(unknown|0|1)$//'
}
read -r first second _ <<<"$(numbers classes $light)"
same "the ranking" "file,label,score,label_2,score_2
$light,light,$first,dark,$second" "$(predict classes $light --csv | without_novelty)"
same "the best class" "file,label,score $light,light,$first" \
    "$(predict classes $light --csv --top 1 | without_novelty | xargs)"
read -r first second _ <<<"$(numbers labels $light)"
same "the labels" "file,labels,score_dark,score_light
$light,\"light\",$second,$first" "$(predict labels $light --csv | without_novelty)"
predict classes $light --csv --embed >table
read -ra embedding <<<"$(numbers classes $light --embed)"
same "the embedding" "file $(seq -f 'embedding_%g' 0 $((${#embedding[@]} - 1)) | xargs) $light ${embedding[*]}" \
    "$(tr , ' ' <table | xargs)"
predict masks $light --csv >table
same "the count of shares" 2 "$(head -n 1 table | grep -o ',share_' | wc -l)"
same "the shares" "$(numbers masks $light)" "$(sed 1d table | tr , '\n' | sed '1d; /^0$/d' | sort -gr | xargs)"
expect 2 '--csv and --json' predict classes $dark --csv --json

# Names stay text, and in their cells.
rename_classes classes formulas '=1+1' '@a, \\"b\\"'
names=('=x' +x -x @x $'\tx' $'\rx' 'a,b' 'a"b' $'a\nb' 'a=b')
cells=("'=x" "'+x" "'-x" "'@x" $'"\'\tx"' $'"\'\rx"' '"a,b"' '"a""b"' $'"a\nb"' 'a=b')
place $dark "${names[@]}"
same "the table" "file,label,score,label_2,score_2
$(printf '%s,'\''=1+1,N,"'\''@a, ""b""",N\n' "${cells[@]}")" \
    "$(whet predict formulas --csv --device cpu -q -- "${names[@]}" | without_novelty | sed -E 's/,[0-9][0-9.e-]*/,N/g')"
rename_classes labels tags '-1' '+1'
expect 0 "^$dark,\"'-1\"," predict tags $dark --csv

# U+009B, in UTF-8 or as a lone byte, starts an escape sequence. 0x9b is also inside the UTF-8 of 国.
csi=$'\xc2\x9b'
place $dark "odd/é国$csi"$'\x9b\e\x7f.jpg'
rename_classes classes controls 'é国\\u009b' '\\u0085'
expect 0 '^odd/é国\?\?\?\?\.jpg$' predict controls odd
grep -q '  é国?$' output || fail "the class's name was not plain"
expect 0 '^odd/é国\?\?\?\?\.jpg,é国\?,' predict controls odd --csv
expect 0 '"odd/é国\\u009B\?\\u001B\\u007F\.jpg".*"é国\\u009B"' predict controls odd --json
expect 1 'é国\?\?\.png' predict controls "é国$csi"$'\x9b.png'
expect 0 'classes: é国\?; \?$' whet info controls

# field NUMBER TEXT: a field of a protocol buffer, of under 128 bytes.
field() {
    printf '%b%s' "$(printf '\\x%02x\\x%02x' $(($1 * 8 + 2)) ${#2})" "$2"
}

# value NAME: an ONNX value of f32, shaped 1x3x4x4.
value() {
    local shape
    shape=$(for size in $'\1' $'\3' $'\4' $'\4'; do field 1 $'\b'"$size"; done)
    field 1 "$1"
    field 2 "$(field 1 $'\b\1'"$(field 2 "$shape")")"
}

# An ONNX model of one node.
node=$(field 1 x && field 2 y && field 3 "$csi国" && field 4 Sigmoid)
graph=$(field 1 "$node" && field 11 "$(value x)" && field 12 "$(value y)")
printf '\b\7%s%s' "$(field 7 "$graph")" "$(field 8 $'\x10\r')" >odd.onnx
for command in info "check --device cpu --batch 1" "bench --device cpu --seconds 0 --profile"; do
    read -ra words <<<"$command"
    expect 0 '\?国' whet "${words[@]}" odd.onnx
    ! grep -q "$csi" output || fail "$command printed a control character"
done
expect 0 '^国\?/0.npy$' whet run "$fixtures/resnet" -i "$fixtures/x.npy" -o "国$csi" --device cpu
