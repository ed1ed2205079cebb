/* Protocol Buffers' wire format. */
#include "onnx/format/wire.h"

#include <stdlib.h>
#include <string.h>

enum { VARINT = 0, FIXED_64 = 1, BYTES = 2, FIXED_32 = 5 };

/* A length is filled in afterwards, so it always takes the five bytes that the longest needs. */
enum { LENGTH_BYTES = 5 };

static uint64_t give_up(wh_message *message)
{
    *message->damaged = true;
    message->at = message->end;
    return 0;
}

static uint64_t read_number(wh_message *message, int width)
{
    uint64_t bits = 0;
    if (wh_message_size(*message) < (size_t)width)
        return give_up(message);
    for (int i = 0; i < width; i++)
        bits |= (uint64_t)*message->at++ << 8 * i;
    for (int shift = 0; width == 0; shift += 7) {
        if (shift > 63 || message->at == message->end)
            return give_up(message);
        bits |= (uint64_t)(*message->at & 0x7f) << shift;
        if (*message->at++ < 0x80)
            break;
    }
    return bits;
}

bool wh_wire_header(wh_message *message, wh_field *field)
{
    if (message->at == message->end || *message->damaged)
        return false;
    uint64_t key = read_number(message, 0);
    int kind = (int)(key & 7);
    uint64_t bits = read_number(message, kind == FIXED_32 ? 4 : kind == FIXED_64 ? 8 : 0);
    if ((kind > BYTES && kind != FIXED_32) || key >> 3 == 0)
        return give_up(message);
    *field = (wh_field){(int)WH_MIN(key >> 3, INT32_MAX),
                        kind == BYTES,
                        bits,
                        {message->at, message->at, message->damaged}};
    return !*message->damaged;
}

bool wh_wire_step(wh_message *message, wh_field *field)
{
    if (!wh_wire_header(message, field))
        return false;
    if (field->is_bytes) {
        if (field->bits > wh_message_size(*message))
            return give_up(message);
        message->at = field->bytes.end += field->bits;
        field->bits = 0;
    }
    return true;
}

bool wh_wire_next(wh_message *message, int number, wh_field *field)
{
    for (wh_field next; wh_wire_step(message, &next);) {
        if (next.number == number) {
            *field = next;
            return true;
        }
    }
    return false;
}

wh_field wh_wire_find(wh_message message, int number)
{
    wh_field field = {.bytes = {message.at, message.at, message.damaged}};
    while (wh_wire_next(&message, number, &field))
        continue;
    return field;
}

size_t wh_wire_count(wh_message message, int number)
{
    size_t count = 0;
    for (wh_field field; wh_wire_next(&message, number, &field);)
        count++;
    return count;
}

size_t wh_wire_numbers(wh_message message, int number, int width, uint64_t *numbers)
{
    size_t count = 0;
    for (wh_field field; wh_wire_next(&message, number, &field);) {
        for (bool single = !field.is_bytes; single || field.bytes.at < field.bytes.end;
             single = false) {
            uint64_t bits = single ? field.bits : read_number(&field.bytes, width);
            if (numbers)
                numbers[count] = bits;
            count++;
        }
    }
    return count;
}

void wh_wire_put_raw(wh_wire_writer *writer, const void *bytes, size_t size)
{
    if (writer->failed || size == 0)
        return;
    if (size > INT32_MAX - writer->size) {
        writer->failed =
            WH_FAIL(WHET_UNSUPPORTED, "the model is over the 2 GiB that one ONNX file can hold");
        return;
    }
    if (writer->size + size > writer->capacity) {
        size_t capacity = (writer->size + size) / 2 * 3 + 4096;
        uint8_t *grown = realloc(writer->bytes, capacity);
        if (!grown) {
            writer->failed =
                WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory for the ONNX file");
            return;
        }
        writer->bytes = grown;
        writer->capacity = capacity;
    }
    memcpy(writer->bytes + writer->size, bytes, size);
    writer->size += size;
}

static void put_varint(wh_wire_writer *writer, uint64_t bits)
{
    do {
        uint8_t byte = (uint8_t)((bits & 0x7f) | (bits > 0x7f ? 0x80 : 0));
        wh_wire_put_raw(writer, &byte, 1);
        bits >>= 7;
    } while (bits);
}

void wh_wire_put_integer(wh_wire_writer *writer, int number, int64_t value)
{
    put_varint(writer, (uint64_t)number << 3 | VARINT);
    put_varint(writer, (uint64_t)value);
}

void wh_wire_put_float(wh_wire_writer *writer, int number, float value)
{
    put_varint(writer, (uint64_t)number << 3 | FIXED_32);
    wh_wire_put_raw(writer, &value, sizeof value);
}

void wh_wire_put_text(wh_wire_writer *writer, int number, const char *text)
{
    put_varint(writer, (uint64_t)number << 3 | BYTES);
    put_varint(writer, strlen(text));
    wh_wire_put_raw(writer, text, strlen(text));
}

size_t wh_wire_begin(wh_wire_writer *writer, int number)
{
    put_varint(writer, (uint64_t)number << 3 | BYTES);
    wh_wire_put_raw(writer, (uint8_t[LENGTH_BYTES]){0}, LENGTH_BYTES);
    return writer->size;
}

void wh_wire_end(wh_wire_writer *writer, size_t begun)
{
    size_t length = writer->size - begun;
    for (size_t i = 0; !writer->failed && i < LENGTH_BYTES; i++)
        writer->bytes[begun - LENGTH_BYTES + i] =
            (uint8_t)((length >> 7 * i & 0x7f) | (i + 1 < LENGTH_BYTES ? 0x80 : 0));
}
