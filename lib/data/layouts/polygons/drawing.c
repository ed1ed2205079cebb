/* Rasterises polygons, a scanline at a time, and run-length encodings. */
#include "data/layouts/polygons/drawing.h"

#include <math.h>
#include <string.h>

/* The first of `size` pixels whose centre is at or after a position. */
static int pixel_from(double position, int size)
{
    return (int)fmin(fmax(ceil(position - 0.5), 0), size);
}

static void fill_span(const whet_image *mask, int y, int from, int to, int32_t label)
{
    uint16_t *row = wh_mask_row(mask, y);
    for (int x = from; x < to; x++)
        row[x] = (uint16_t)label;
}

static int ascending(const void *left, const void *right)
{
    return *(const int *)left - *(const int *)right;
}

static whet_status fill_polygon(const whet_image *mask, const wh_outline *polygon,
                                const double *scale)
{
    const float *points = polygon->points;
    double top = INFINITY;
    double bottom = -INFINITY;
    for (size_t i = 1; i < polygon->count; i += 2) {
        top = fmin(top, points[i] * scale[1]);
        bottom = fmax(bottom, points[i] * scale[1]);
    }
    int *crossings;
    WH_NEW(crossings, polygon->count / 2);
    int end = pixel_from(bottom, mask->height);
    for (int y = pixel_from(top, mask->height); y < end; y++) {
        double centre = (y + 0.5) / scale[1];
        size_t count = 0;
        const float *a = points + polygon->count - 2;
        for (const float *b = points; b < points + polygon->count; a = b, b += 2) {
            if ((a[1] <= centre) == (b[1] <= centre))
                continue;
            double x = a[0] + (centre - a[1]) * ((double)b[0] - a[0]) / ((double)b[1] - a[1]);
            crossings[count++] = pixel_from(x * scale[0], mask->width);
        }
        qsort(crossings, count, sizeof *crossings, ascending);
        for (size_t i = 0; i + 1 < count; i += 2)
            fill_span(mask, y, crossings[i], crossings[i + 1], polygon->label);
    }
    free(crossings);
    return WHET_OK;
}

/* The image may have been resized since, so each piece of a column becomes a rectangle. */
static void fill_runs(const whet_image *mask, const wh_outline *rle)
{
    int64_t rows = rle->size[1];
    double across = (double)mask->width / rle->size[0];
    double down = (double)mask->height / (double)rows;
    int64_t end = 0;
    for (size_t i = 0; i < rle->count; i++) {
        int64_t at = end;
        end += rle->runs[i];
        while (i % 2 && at < end) {
            int64_t column = at / rows;
            int64_t stop = WH_MIN(end, (column + 1) * rows);
            int left = pixel_from((double)column * across, mask->width);
            int right = pixel_from((double)(column + 1) * across, mask->width);
            int top = pixel_from((double)(at - column * rows) * down, mask->height);
            int bottom = pixel_from((double)(stop - column * rows) * down, mask->height);
            for (int y = top; y < bottom; y++)
                fill_span(mask, y, left, right, rle->label);
            at = stop;
        }
    }
}

static whet_status paint(wh_decoded *canvas, const wh_drawing *drawing)
{
    WH_TRY(wh_image_create(&canvas->image, drawing->frame.width, drawing->frame.height,
                           WHET_PIXEL_GREY, WHET_U16));
    memset(wh_mask_row(canvas->image, 0), 0, wh_image_bytes(canvas->image));
    for (size_t i = 0; i < drawing->count; i++) {
        if (drawing->outlines[i].points)
            WH_TRY(fill_polygon(canvas->image, &drawing->outlines[i], drawing->scale));
        else
            fill_runs(canvas->image, &drawing->outlines[i]);
    }
    return wh_turn_upright(canvas);
}

whet_status wh_rasterise(whet_image **mask, const wh_drawing *drawing)
{
    wh_decoded canvas = {.orientation = drawing->frame.orientation};
    whet_status status = paint(&canvas, drawing);
    *mask = status == WHET_OK ? canvas.image : NULL;
    if (status != WHET_OK)
        whet_image_free(canvas.image);
    return status;
}
