/* Maximum pooling and its gradient. The first of equal values wins, and so does a NaN. */

typedef int32_t whole_numbers __attribute__((vector_size(sizeof(vec))));
typedef uint8_t small_numbers __attribute__((vector_size(LANES)));

INLINE void store_bytes(char *to, vec a, int count)
{
    small_numbers bytes =
        __builtin_convertvector(__builtin_convertvector(a, whole_numbers), small_numbers);
    if (count == LANES)
        memcpy(to, &bytes, LANES);
    else
        memcpy(to, &bytes, (size_t)count);
}

INLINE vec load_bytes(const char *from, int count)
{
    char bytes[LANES] = {0};
    return widen_bytes(count == LANES ? from : memcpy(bytes, from, (size_t)count));
}

enum { MOST_TAPS = 256 };

/* The pixels that one result draws on, by their numbers, and the tap of each. */
typedef struct tap_list {
    int count;
    int64_t pixels[MOST_TAPS];
    float taps[MOST_TAPS];
} tap_list;

INLINE void list_taps(tap_list *list, const wh_window *window, cell at, bool backward)
{
    list->count = 0;
    for (int down = 0; down < window->size[0]; down++) {
        int row = backward ? wh_tap_output(window, 0, at.row, down, window->input[0])
                           : wh_tap_position(window, 0, at.row, down);
        for (int across = 0; row >= 0 && row < window->input[0] && across < window->size[1];
             across++) {
            int column = backward ? wh_tap_output(window, 1, at.column, across, window->input[1])
                                  : wh_tap_position(window, 1, at.column, across);
            if (column < 0 || column >= window->input[1])
                continue;
            list->pixels[list->count] =
                (at.image * window->input[0] + row) * window->input[1] + column;
            list->taps[list->count++] = (float)(down * window->size[1] + across);
        }
    }
}

INLINE vec find_maximum(const tap_list *list, wh_rows from, int lanes, vec *winner)
{
    vec best = splat(-INFINITY);
    *winner = splat(0);
    for (int i = 0; i < list->count; i++) {
        vec value = load_some(from.at + list->pixels[i] * from.stride, lanes, from.half);
        /* Only a NaN is not at most itself. */
        vec tap = if_at_most(best, best, splat(list->taps[i]), *winner);
        *winner = if_at_most(value, best, *winner, tap);
        best = if_at_most(value, best, best, if_at_most(best, best, value, best));
    }
    return best;
}

TARGET static void maximum(float *result, wh_rows winners, const wh_patches *patches, int64_t first,
                           int count)
{
    const wh_patches from = *patches;
    tap_list list;
    cell at = find_cell(from.grid, first);
    for (int64_t i = 0; i < count; i++, next_cell(from.grid, &at)) {
        list_taps(&list, &from.window, at, false);
        for (int column = 0; column < from.channels; column += LANES) {
            int lanes = lanes_at(column, from.channels);
            vec winner;
            store(result + i * WH_PANEL + column,
                  find_maximum(&list, wh_rows_from(from.pixels, 0, column), lanes, &winner));
            if (winners.at)
                store_bytes(winners.at + (first + i) * winners.stride + column, winner, lanes);
        }
    }
}

TARGET static void maximum_gradient(float *result, wh_rows winners, const wh_patches *patches,
                                    int64_t first, int count)
{
    const wh_patches from = *patches;
    tap_list list;
    cell at = find_cell(from.grid, first);
    for (int64_t i = 0; i < count; i++, next_cell(from.grid, &at)) {
        list_taps(&list, &from.window, at, true);
        for (int column = 0; column < from.channels; column += LANES) {
            int lanes = lanes_at(column, from.channels);
            vec sum = splat(0);
            for (int j = 0; j < list.count; j++) {
                vec apart =
                    load_bytes(winners.at + list.pixels[j] * winners.stride + column, lanes) -
                    splat(list.taps[j]);
                vec slope = load_some(wh_rows_from(from.pixels, list.pixels[j], column).at, lanes,
                                      from.pixels.half);
                sum += if_at_most(apart * apart, splat(0), slope, splat(0));
            }
            store(result + i * WH_PANEL + column, sum);
        }
    }
}
