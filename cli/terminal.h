/* For printers that must treat some characters in their own way. All else uses print_plain. */
#ifndef WH_CLI_TERMINAL_H
#define WH_CLI_TERMINAL_H

/* Prints a text's first character to stdout as print_plain would, and returns what follows it. */
const char *print_character(const char *text);

/* print_plain, and then spaces up to a width in the terminal's columns. */
void print_padded(const char *text, int width);

#endif
