/* A trainer's options: their defaults, and what they may be. */
#ifndef WH_TRAIN_OPTIONS_H
#define WH_TRAIN_OPTIONS_H

#include <whet/trainer.h>

/* Works out the defaults that suit a model, and checks the rest. */
whet_status wh_settle_options(whet_trainer_options *options, const whet_model *model);

#endif
