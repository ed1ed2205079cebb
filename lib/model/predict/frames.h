/* Resizing frames where they already are, in a device's memory. */
#ifndef WH_MODEL_FRAMES_H
#define WH_MODEL_FRAMES_H

#include "model/predict/feed.h"

/* Room on the device for a batch's pixels. Zero it to start. */
typedef struct wh_frames {
    void *pixels;
    size_t size;
} wh_frames;

void wh_frames_release(wh_frames *frames, whet_device *device);

/* Whether the images are in a GPU's memory, alike but for their data, and large enough to repay a
 * program of their own. */
bool wh_are_gpu_frames(const whet_device *device, const whet_image *images, size_t count);

/* As wh_feed_images, for images that are alike. The feed's pixels are left on the device. */
whet_status wh_feed_frames(wh_frames *frames, wh_feed *feed, const whet_model *model,
                           wh_executor *executor, const whet_image *images, size_t count,
                           bool with_data);

#endif
