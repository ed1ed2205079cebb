/* Where in a large image a training tile is taken, so that rare classes are seen. */
#ifndef WH_DATA_FOCUS_H
#define WH_DATA_FOCUS_H

#include "tasks/target.h"

/* Draws a point of an image of this size. Under a mask, each class that it has is as likely as any
 * other. With objects, three times in four it is the middle of one. Otherwise it is anywhere. */
wh_point wh_draw_focus(const wh_annotation *annotation, const wh_point *size, uint64_t key);

#endif
