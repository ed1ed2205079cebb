/* What a YOLO file leaves unsaid: its classes, and how its images are prepared. */
#ifndef WH_MODEL_YOLO_H
#define WH_MODEL_YOLO_H

#include "dense_head.h"
#include "model/model.h"

/* `listed` is the metadata "names", or NULL. Without it, 80 classes are COCO's. */
whet_status wh_name_detector_classes(whet_model *model, size_t count, const char *listed);

/* As the form's own library does. */
void wh_prepare_as_yolo(whet_preprocessing *preprocessing, wh_dense_form form);

#endif
