/* Models of a graph that the caller built. */
#ifndef WH_MODEL_USER_BUILT_H
#define WH_MODEL_USER_BUILT_H

#include "model/model.h"

extern const wh_model_kind wh_user_built_kind;

#endif
