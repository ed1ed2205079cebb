/* Brings batches to a GPU while it works on earlier ones. */
#include "train/loop/upload.h"

#include "core/tensor.h"

enum { BUFFERS = 4 };

whet_status wh_uploader_open(wh_uploader *uploader, whet_device *device, wh_loader_plan *plan)
{
    uploader->batch_bytes = wh_batch_bytes(plan);
    WH_TRY(wh_executor_open(&uploader->executor, device, false, NULL));
    WH_TRY(wh_device_allocate(device, BUFFERS * uploader->batch_bytes, &uploader->buffers));
    intptr_t saved = wh_device_enter(device);
    WH_TRY(
        wh_device_leave(device, saved,
                        device->backend->allocate_pinned(WH_LOADER_BATCHES * uploader->batch_bytes,
                                                         (void **)&uploader->pinned)));
    plan->pixels = uploader->pinned;
    return WHET_OK;
}

void wh_uploader_close(wh_uploader *uploader)
{
    whet_device *device = uploader->executor.device;
    if (!device || wh_is_forked())
        return;
    /* Freeing waits for the whole GPU, which another thread's capture would not survive. */
    wh_mutex_lock(device->lock);
    intptr_t saved = wh_device_enter(device);
    if (uploader->pinned)
        device->backend->release_pinned(uploader->pinned);
    wh_device_release(device, uploader->buffers, BUFFERS * uploader->batch_bytes);
    wh_device_leave(device, saved, WHET_OK);
    wh_mutex_unlock(device->lock);
    wh_executor_close(&uploader->executor);
    *uploader = (wh_uploader){0};
}

whet_status wh_upload(wh_uploader *uploader, whet_tensor *pixels, wh_executor *consumer)
{
    wh_shape shape = wh_tensor_shape(pixels);
    char *buffer = (char *)uploader->buffers + uploader->sent % BUFFERS * uploader->batch_bytes;
    /* The device addresses pinned memory as it does its own, so nothing is staged. */
    WH_TRY(wh_executor_copy(&uploader->executor, WH_WITHIN_DEVICE, buffer, pixels->data,
                            wh_bytes(pixels->dtype, &shape)));
    WH_TRY(wh_executor_wait(&uploader->executor));
    pixels->data = buffer;
    pixels->memory = WHET_MEMORY_DEVICE;
    /* Once the consumer has caught up, every buffer but this one is free. */
    return ++uploader->sent % (BUFFERS - 1) == 0 ? wh_executor_wait(consumer) : WHET_OK;
}
