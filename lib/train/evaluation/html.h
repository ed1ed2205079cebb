/* Putting text and bytes into an HTML page. */
#ifndef WH_TRAIN_HTML_H
#define WH_TRAIN_HTML_H

#include <stdint.h>
#include <stdio.h>

/* Writes text so that it stays text. */
void wh_put_escaped(FILE *page, const char *text);

void wh_put_base64(FILE *page, const uint8_t *bytes, size_t size);

#endif
