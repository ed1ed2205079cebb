# Fills the manual page's template from the tables of commands and options.
# usage: awk -v version=VERSION -v docdir=DIR -f manual.awk main.c option_table.c whet.1.in

function roff(text) {
    gsub(/-/, "\\-", text)
    gsub(/'/, "\\(aq", text)
    return "\\&" text
}

# "FINETUNE | EVAL" becomes "finetune, eval".
function takers(bits) {
    if (bits ~ /ALL_COMMANDS/)
        return "All commands"
    if (bits ~ /WITH_MODEL/)
        return "Commands that take a MODEL"
    if (bits ~ /AFTER_TUNING/)
        return "The other commands that take a MODEL"
    if (bits ~ /WITH_IMAGES/)
        return "Commands that take a MODEL, except run"
    if (bits ~ /WITH_DEVICE/)
        return "Commands that run a MODEL"
    gsub(/ \| /, ", ", bits)
    return "For " tolower(bits)
}

{ pieces = split($0, quoted, "\"") }

FILENAME ~ /main\.c$/ && /^    \{"/ {
    commands = commands ".TP\n\\fBwhet " quoted[2] "\\fR " roff(quoted[4]) "\n" roff(quoted[6]) "\n"
}

FILENAME ~ /main\.c$/ && /^     "  whet / {
    examples = examples roff(substr(quoted[2], 3, length(quoted[2]) - 4)) "\n"
}

FILENAME ~ /option_table\.c$/ && /^    GROUP/ {
    options = options ".SS " roff(quoted[2]) "\n"
}

FILENAME ~ /option_table\.c$/ && /^    \{"/ {
    split(quoted[3], field, ", ")
    letter = field[2] == "0" ? "" : "-" substr(field[2], 2, 1) ", "
    value = pieces == 7 ? " " roff(quoted[4]) : ""
    help = quoted[pieces - 1]
    options = options ".TP\n\\fB" roff(letter "--" quoted[2]) "\\fR" value "\n" \
        roff(takers(field[3]) (help == "" ? "" : ": ") help) "\n"
}

FILENAME ~ /\.in$/ {
    sub(/@VERSION@/, version)
    sub(/@DOCDIR@/, docdir)
    printf "%s", $0 == "@COMMANDS@" ? commands : $0 == "@OPTIONS@" ? options : \
        $0 == "@EXAMPLES@" ? examples : $0 "\n"
}
