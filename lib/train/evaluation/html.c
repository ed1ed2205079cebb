/* Putting text and bytes into an HTML page. */
#include "train/evaluation/html.h"

#include <string.h>

void wh_put_escaped(FILE *page, const char *text)
{
    for (; *text; text++) {
        if (strchr("<>&\"'", *text))
            fprintf(page, "&#%d;", *text);
        else
            putc(*text, page);
    }
}

void wh_put_base64(FILE *page, const uint8_t *bytes, size_t size)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (size_t i = 0; i < size; i += 3) {
        uint32_t bits = 0;
        for (size_t j = i; j < i + 3; j++)
            bits = bits << 8 | (j < size ? bytes[j] : 0);
        for (size_t j = 0; j < 4; j++)
            putc_unlocked(i + j <= size ? digits[bits >> (18 - 6 * j) & 63] : '=', page);
    }
}
