/* Mosaics (Bochkovskiy et al., 2020): one sample made of parts of four images. */
#ifndef WH_DATA_MOSAIC_H
#define WH_DATA_MOSAIC_H

#include "data/loader/prepare.h"

/* Whether this sample is one, in this epoch. */
bool wh_is_mosaic(const wh_loader_plan *plan, const wh_sample_request *request);

whet_status wh_prepare_mosaic(const wh_loader_plan *plan, const wh_sample_request *request,
                              wh_scratch *scratch);

#endif
