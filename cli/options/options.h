/* What the table of options, its parsers and --help share. */
#ifndef WHET_CLI_OPTIONS_H
#define WHET_CLI_OPTIONS_H

#include "../cli.h"

enum { MAX_OPTION_ROWS = 160 };

/* Stores an option's text in its field, or returns what the text should have been. */
typedef const char *parser(const char *text, const char *choices, void *field);
parser as_flag, as_off, as_text, as_list, as_choice, as_head, as_count, as_size, as_seed, as_label,
    as_mebibytes, as_numbers, as_weights, as_number, as_triple, as_levels;

/* A row without a name starts a group, whose title is its `help`. The commands of such a row accept
 * every option of the group, so that a script may pass the same to all, but list only their own. */
typedef struct option_row {
    const char *name;
    char letter;
    unsigned commands;
    parser *parse;
    size_t field;
    const char *value; /* its name in the help; for a choice, the choices in their enum's order */
    const char *help;
} option_row;

extern const option_row option_rows[];
extern const size_t option_row_count;

#endif
