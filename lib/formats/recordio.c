/* Reads RecordIO. A writer splits a record wherever its payload holds the magic word, and drops
 * that word, so joining the parts puts it back. */
#include "formats/recordio.h"

#include <stdlib.h>
#include <string.h>

enum { WHOLE, FIRST, MIDDLE, LAST };
enum { LENGTH_BITS = 29, HEADER_SIZE = 24, MAX_LABELS = 1 << 16, LIKELY_LABELS = 26 };
static const uint32_t magic = 0xced7230a;

#define BAD(...) WH_FAIL(WHET_BAD_FILE, __VA_ARGS__)

/* The records themselves say what to read, so reaching the file's end means a bad file. */
static whet_status read_claimed(const wh_input *input, uint64_t offset, void *to, size_t size)
{
    size_t done;
    WH_TRY(wh_input_read_up_to(input, offset, to, size, &done));
    return done == size ? WHET_OK : BAD("the file is cut short");
}

/* Follows the parts to the record's end, and keeps the first `wanted` bytes of its payload. */
static whet_status join(wh_record *record, const wh_input *input, uint64_t start, size_t wanted)
{
    record->next = start;
    record->size = 0;
    for (uint32_t kind = MIDDLE; kind == FIRST || kind == MIDDLE;) {
        uint32_t words[2];
        WH_TRY(read_claimed(input, record->next, words, sizeof words));
        bool starts = record->next == start;
        size_t length = words[1] & ((1U << LENGTH_BITS) - 1);
        kind = words[1] >> LENGTH_BITS;
        if (words[0] != magic || kind > LAST || starts != (kind <= FIRST))
            return BAD("this is not RecordIO, or it is damaged");
        if (!starts && record->size + sizeof magic <= wanted)
            memcpy(record->bytes + record->size, &magic, sizeof magic);
        record->size += starts ? 0 : sizeof magic;
        uint64_t data = record->next + sizeof words;
        record->next = data + (length + 3) / 4 * 4;
        if (record->next > input->size || (kind != WHOLE && kind != LAST && length % 4))
            return BAD("the file is cut short, or damaged");
        if (record->size + length >= 1U << LENGTH_BITS)
            return BAD("it is over the limit of 2^%d bytes", LENGTH_BITS);
        if (record->size < wanted)
            WH_TRY(read_claimed(input, data, record->bytes + record->size,
                                WH_MIN(length, wanted - record->size)));
        record->size += length;
    }
    return WHET_OK;
}

static whet_status read_start(wh_record *record, const wh_input *input, uint64_t start,
                              size_t wanted)
{
    free(record->bytes);
    record->bytes = wh_allocate_aligned(wanted);
    return record->bytes ? join(record, input, start, wanted) : WHET_OUT_OF_MEMORY;
}

whet_status wh_record_read(wh_record *record, const wh_input *input, uint64_t offset,
                           bool with_image)
{
    size_t likely = HEADER_SIZE + LIKELY_LABELS * sizeof(float);
    uint32_t extra;
    WH_TRY(read_start(record, input, offset, likely));
    if (record->size < HEADER_SIZE)
        return BAD("it is too short to hold an image");
    memcpy(&extra, record->bytes, sizeof extra);
    memcpy(&record->id, record->bytes + 8, sizeof record->id);
    size_t size = record->size;
    size_t image = HEADER_SIZE + (size_t)extra * sizeof(float);
    if (extra > MAX_LABELS || image > size)
        return BAD("it claims %u labels, so it does not hold an image", extra);
    if (with_image || image > likely)
        WH_TRY(read_start(record, input, offset, with_image ? size : image));
    if (record->size != size)
        return BAD("the file changed while it was being read");
    record->label_count = WH_MAX(extra, 1);
    record->labels = (const float *)record->bytes + (extra ? HEADER_SIZE / sizeof(float) : 1);
    record->image = with_image ? record->bytes + image : NULL;
    record->image_size = size - image;
    return WHET_OK;
}
