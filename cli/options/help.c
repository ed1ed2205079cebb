/* Prints a command's own options, group by group. */
#include "options.h"

#include <string.h>

enum { HELP_COLUMN = 32, LAST_COLUMN = 100 };

static void print_row(const option_row *row)
{
    int column = row->letter ? printf("  -%c, ", row->letter) : printf("      ");
    column += printf("--%s%s%s", row->name, row->value ? " " : "", row->value ? row->value : "");
    bool starts = true;
    for (const char *word = row->help; *word; word += strspn(word, " ")) {
        int length = (int)strcspn(word, " ");
        if (starts ? column + 2 > HELP_COLUMN : column + 1 + length > LAST_COLUMN) {
            putchar('\n');
            column = 0;
        }
        column +=
            printf("%*s%.*s", column < HELP_COLUMN ? HELP_COLUMN - column : 1, "", length, word);
        word += length;
        starts = false;
    }
    putchar('\n');
}

void print_options(unsigned command)
{
    const char *title = NULL;
    for (const option_row *row = option_rows; row < option_rows + option_row_count; row++) {
        if (!row->name) {
            title = row->help;
        } else if (row->commands & command) {
            if (title)
                printf("\n%s:\n", title);
            title = NULL;
            print_row(row);
        }
    }
}
