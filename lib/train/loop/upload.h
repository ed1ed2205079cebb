/* Brings batches to a GPU while it works on earlier ones. The loader writes into pinned memory, a
 * queue of its own copies that to one of a few buffers on the device, and the step starts with a
 * copy from there, which takes microseconds. */
#ifndef WH_TRAIN_UPLOAD_H
#define WH_TRAIN_UPLOAD_H

#include "data/loader/loader.h"
#include "runtime/executor.h"

/* Zero it to start, and close it even after a failure. */
typedef struct wh_uploader {
    wh_executor executor;
    uint8_t *pinned; /* the loader's batches */
    void *buffers;
    size_t batch_bytes;
    size_t sent;
} wh_uploader;

/* For a device that has pinned memory. Points the plan at it. */
whet_status wh_uploader_open(wh_uploader *uploader, whet_device *device, wh_loader_plan *plan);

/* Neither the loader nor the consumer may still be at work. */
void wh_uploader_close(wh_uploader *uploader);

/* Moves the loader's pixels to the device, and changes the tensor to say so. The consumer must be
 * given the work that reads them before the next call. */
whet_status wh_upload(wh_uploader *uploader, whet_tensor *pixels, wh_executor *consumer);

#endif
