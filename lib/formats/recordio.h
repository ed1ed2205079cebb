/* MXNet's RecordIO: a run of records, each in one or more parts, that hold a header and an image.
 */
#ifndef WH_RECORDIO_H
#define WH_RECORDIO_H

#include "core/memory.h"
#include "core/os/file.h"

/* Zero it to start, and free `bytes`, even after a failure. */
typedef struct wh_record {
    uint8_t *bytes;
    size_t size;   /* of the whole payload, though less of it may have been read */
    uint64_t next; /* the offset of the record after it */
    uint64_t id;
    uint32_t label_count;
    const float *labels;
    const uint8_t *image;
    size_t image_size;
} wh_record;

/* Reads the record at an offset: its labels, and its image if asked. */
whet_status wh_record_read(wh_record *record, const wh_input *input, uint64_t offset,
                           bool with_image);

#endif
