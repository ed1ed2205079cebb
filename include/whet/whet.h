/* whet: open a pretrained vision model, fine-tune it and run it. This header includes all the
 * others.
 *
 * Conventions:
 *  - A call that can fail returns a whet_status, and whet_last_error() then says why.
 *  - A call that makes a handle takes its address first, and sets it to NULL on failure.
 *  - Every free function accepts NULL. Handles keep alive what they need, so any order works.
 *  - An options struct is filled by its _init function, then changed. NULL means the defaults.
 *  - Threads may share devices, models and data sets; other handles serve one thread at a time.
 */
#ifndef WHET_WHET_H
#define WHET_WHET_H

#include <whet/dataset.h>
#include <whet/device.h>
#include <whet/diagnose.h>
#include <whet/finetune.h>
#include <whet/graph.h>
#include <whet/image.h>
#include <whet/model.h>
#include <whet/ops.h>
#include <whet/predictor.h>
#include <whet/quantize.h>
#include <whet/status.h>
#include <whet/team.h>
#include <whet/tensor.h>
#include <whet/trainer.h>

#endif
