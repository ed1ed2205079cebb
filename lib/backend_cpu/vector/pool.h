/* Maximum pooling and its gradient. The first of equal values wins, and so does a NaN. */

enum { MOST_TAPS = 256 };

/* Along one axis, the pixels that a result draws on, and the tap of each. */
typedef struct tap_list {
    int count;
    int pixels[MOST_TAPS];
    float taps[MOST_TAPS];
} tap_list;

INLINE void list_taps(tap_list *list, const wh_window *window, int axis, int position,
                      bool backward)
{
    int worth = axis ? 1 : window->size[1];
    int stride = window->stride[axis];
    int dilation = window->dilation[axis];
    int count = 0;
    for (int tap = 0; !backward && tap < window->size[axis]; tap++) {
        list->pixels[count] = wh_tap_position(window, axis, position, tap);
        list->taps[count] = (float)(tap * worth);
        count += list->pixels[count] >= 0 && list->pixels[count] < window->input[axis];
    }
    position += window->before[axis];
    for (int pixel = backward ? WH_MIN(position / stride, window->input[axis] - 1) : -1;
         pixel >= 0 && position - pixel * stride <= (window->size[axis] - 1) * dilation; pixel--) {
        int offset = position - pixel * stride;
        if (dilation > 1 && offset % dilation)
            continue;
        int tap = dilation > 1 ? offset / dilation : offset;
        list->pixels[count] = pixel;
        list->taps[count++] = (float)(tap * worth);
    }
    list->count = count;
}

typedef enum pooling { MAXIMUM, WINNERS, ROUTING } pooling;

/* Up to TILE_VECTORS vectors of one pixel, from `column` on. */
INLINE void pool_pixel(pooling kind, float *result, wh_rows winners, const wh_patches *from,
                       const tap_list *lists, int64_t image, int64_t own, int column)
{
    vec made[TILE_VECTORS];
    vec won[TILE_VECTORS];
    int lanes[TILE_VECTORS];
    UNROLLED
    for (int i = 0; i < TILE_VECTORS; i++) {
        made[i] = splat(kind == ROUTING ? 0 : -INFINITY);
        won[i] = splat(0);
        lanes[i] = lanes_at(column + i * LANES, from->channels);
    }
    for (int down = 0; down < lists[0].count; down++) {
        int64_t row =
            (image * from->window.input[0] + lists[0].pixels[down]) * from->window.input[1];
        for (int across = 0; across < lists[1].count; across++) {
            int64_t pixel = row + lists[1].pixels[across];
            vec tap = splat(lists[0].taps[down] + lists[1].taps[across]);
            UNROLLED
            for (int i = 0; i < TILE_VECTORS; i++) {
                if (!lanes[i])
                    break;
                vec value =
                    load_any(wh_rows_from(from->pixels, pixel, column + i * LANES), lanes[i]);
                if (kind == ROUTING) {
                    vec apart =
                        tap - load_bytes(winners.at + pixel * winners.stride + column + i * LANES,
                                         lanes[i]);
                    made[i] += if_at_most(apart * apart, splat(0), value, splat(0));
                    continue;
                }
                /* Only a NaN is not at most itself. */
                won[i] =
                    if_at_most(value, made[i], won[i], if_at_most(made[i], made[i], tap, won[i]));
                made[i] = if_at_most(value, value, at_least(made[i], value), value);
            }
        }
    }
    UNROLLED
    for (int i = 0; i < TILE_VECTORS; i++) {
        store(result + column + i * LANES, made[i]);
        if (kind == WINNERS && lanes[i])
            store_bytes(winners.at + own * winners.stride + column + i * LANES, won[i], lanes[i]);
    }
}

INLINE void pool_pixels(pooling kind, float *result, wh_rows winners, wh_patches from,
                        int64_t first, int count)
{
    tap_list lists[2];
    cell at = find_cell(from.grid, first);
    list_taps(&lists[0], &from.window, 0, at.row, kind == ROUTING);
    for (int64_t i = 0; i < count; i++, next_cell(from.grid, &at)) {
        if (at.column == 0)
            list_taps(&lists[0], &from.window, 0, at.row, kind == ROUTING);
        list_taps(&lists[1], &from.window, 1, at.column, kind == ROUTING);
        for (int column = 0; column < from.channels; column += TILE_VECTORS * LANES)
            pool_pixel(kind, result + i * WH_PANEL, winners, &from, lists, at.image, first + i,
                       column);
    }
}

TARGET static void maximum(float *result, wh_rows winners, const wh_patches *x, int64_t first,
                           int count)
{
    if (winners.at)
        pool_pixels(WINNERS, result, winners, *x, first, count);
    else
        pool_pixels(MAXIMUM, result, winners, *x, first, count);
}

/* One pixel of whole vectors of bytes, which need not become floats. */
INLINE void pool_bytes(uint8_t *to, const wh_patches *x, cell at)
{
    const wh_window *window = &x->window;
    for (int column = 0; column < x->channels; column += WH_PANEL) {
        uint8_t made[WH_PANEL] = {0};
        for (int down = 0; down < window->size[0]; down++) {
            for (int across = 0; across < window->size[1]; across++) {
                const uint8_t *pixel = (const uint8_t *)find_pixel(
                    x, at.image, wh_tap_position(window, 0, at.row, down),
                    wh_tap_position(window, 1, at.column, across));
                if (!pixel)
                    continue;
#pragma omp simd
                for (int i = 0; i < WH_PANEL; i++)
                    made[i] = WH_MAX(made[i], pixel[column + i]);
            }
        }
        memcpy(to + column, made, WH_PANEL);
    }
}

TARGET static void maximum_of_bytes(uint8_t *result, const wh_patches *given, int64_t first,
                                    int64_t end)
{
    const wh_patches x = *given;
    for (cell at = find_cell(x.grid, first); first < end; first++, next_cell(x.grid, &at))
        pool_bytes(result + first * x.channels, &x, at);
}

TARGET static void maximum_gradient(float *result, wh_rows winners, const wh_patches *dy,
                                    int64_t first, int count)
{
    pool_pixels(ROUTING, result, winners, *dy, first, count);
}
