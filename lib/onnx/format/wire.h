/* Protocol Buffers' wire format. Reading copies nothing, and leaves nested messages to the caller.
 */
#ifndef WH_ONNX_WIRE_H
#define WH_ONNX_WIRE_H

#include "core/memory.h"

#include <stdint.h>

/* The bytes that are left to read. Damage ends the message, and sets a flag that all share. */
typedef struct wh_message {
    const uint8_t *at;
    const uint8_t *end;
    bool *damaged;
} wh_message;

typedef struct wh_field {
    int number;
    bool is_bytes;
    uint64_t bits;    /* a varint, or the bits of a fixed-width number */
    wh_message bytes; /* empty unless is_bytes */
} wh_field;

static inline size_t wh_message_size(wh_message message)
{
    return (size_t)(message.end - message.at);
}

/* Stops ahead of a field's bytes, which the message need not hold; `bits` is then their length. */
bool wh_wire_header(wh_message *message, wh_field *field);

/* These move on to the next field, or the next with this number. */
bool wh_wire_step(wh_message *message, wh_field *field);
bool wh_wire_next(wh_message *message, int number, wh_field *field);

/* The last field with this number. One that is absent has number 0, no bits and no bytes. */
wh_field wh_wire_find(wh_message message, int number);
size_t wh_wire_count(wh_message message, int number);

/* Reads a repeated number, packed or not, of `width` bytes or (0) a varint. Returns how many there
 * are. `numbers` may be NULL. */
size_t wh_wire_numbers(wh_message message, int number, int width, uint64_t *numbers);

/* A message being written. Zero it to start, check `failed` at the end, and free `bytes`. */
typedef struct wh_wire_writer {
    uint8_t *bytes;
    size_t size;
    size_t capacity;
    whet_status failed;
} wh_wire_writer;

void wh_wire_put_raw(wh_wire_writer *writer, const void *bytes, size_t size);
void wh_wire_put_integer(wh_wire_writer *writer, int number, int64_t value);
void wh_wire_put_float(wh_wire_writer *writer, int number, float value);
void wh_wire_put_text(wh_wire_writer *writer, int number, const char *text);

/* All that is put between the two becomes one field. */
size_t wh_wire_begin(wh_wire_writer *writer, int number);
void wh_wire_end(wh_wire_writer *writer, size_t begun);

#endif
