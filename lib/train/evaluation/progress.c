/* Calls the progress callback, and lets any rank cancel for all. */
#include "train/evaluation/progress.h"

#include <math.h>

whet_progress wh_blank_progress(whet_stage stage, int epoch, int epochs)
{
    return (whet_progress){stage,
                           epoch,
                           epochs,
                           .loss = NAN,
                           .images_per_s = NAN,
                           .top1 = NAN,
                           .validation_loss = NAN,
                           .miou = NAN,
                           .map = NAN,
                           .rate = NAN,
                           .seconds_left = NAN,
                           .score = NAN};
}

whet_status wh_report(const wh_reporter *reporter, whet_device *device)
{
    bool cancelled = reporter->callback && !reporter->callback(reporter->user, &reporter->progress);
    if (device->peers.calls.ranks > 1)
        WH_TRY(wh_peers_any(&device->peers, "reporting progress", &cancelled));
    return cancelled ? WH_FAIL(WHET_CANCELLED, "the progress callback cancelled the work")
                     : WHET_OK;
}
