/* Telling the caller how far a run has come. */
#ifndef WH_TRAIN_PROGRESS_H
#define WH_TRAIN_PROGRESS_H

#include "runtime/device.h"

#include <whet/finetune.h>

/* The caller's progress callback, and what it is next to be told. */
typedef struct wh_reporter {
    whet_progress_callback callback;
    void *user;
    whet_progress progress;
} wh_reporter;

/* Progress whose metrics, rates and times are all NaN. */
whet_progress wh_blank_progress(whet_stage stage, int epoch, int epochs);

/* WHET_CANCELLED if the callback says so on any rank. */
whet_status wh_report(const wh_reporter *reporter, whet_device *device);

#endif
