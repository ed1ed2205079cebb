/* Collecting a data set's classes from the names in its labels. */
#ifndef WH_DATA_CLASSES_H
#define WH_DATA_CLASSES_H

#include "data/dataset.h"

/* `known` maps names to classes, and a new name becomes a new class. */
whet_status wh_class_named(int32_t *class, whet_dataset *dataset, json_t *known, const char *name);

/* Adds that class as a label, to the last sample that was given any. */
whet_status wh_add_named_label(whet_dataset *dataset, json_t *known, wh_sample *sample,
                               const char *name);

/* Joins the spellings of one name, leaves out what only the test split has, and puts the classes in
 * order: by value if all are numbers, else by name. */
whet_status wh_settle_classes(whet_dataset *dataset);

/* Takes out the classes that no sample has. */
whet_status wh_drop_empty_classes(whet_dataset *dataset);

#endif
