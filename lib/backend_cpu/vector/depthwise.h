/* Depthwise convolution, a vector of channels at a time. The source is first copied as f32 with its
 * padding, so that the taps' loops test no bounds and read only the first-level cache. */

INLINE void stage_row(float *to, wh_rows from, int count, int64_t step, int lanes,
                      const wh_band *band)
{
    int64_t ahead = band->ahead;
    vec zero = splat((float)band->source.zero);
    for (int i = 0; from.bytes && lanes == LANES && i < count; i++)
        store(to + i * step, load_bytes(from.at + i * from.stride, LANES) - zero);
    for (int i = 0; from.bytes && lanes < LANES && i < count; i++)
        store(to + i * step, load_bytes(from.at + i * from.stride, lanes) - zero);
    for (int i = 0; !from.bytes && i < count; i++, to += step, from.at += from.stride) {
        __builtin_prefetch(from.at + ahead, 0, 2);
        store(to, HALVES && from.half ? load_some(from.at, lanes, true)
                                      : load_some(from.at, lanes, false));
    }
}

/* The padding is the same for all channels, so only the first of them writes it. */
TARGET static void stage(const wh_band *band, int channel)
{
    const wh_patches *source = &band->source;
    const wh_window *window = &source->window;
    int height = wh_staged_size(window, 0, band->rows);
    int64_t width = wh_staged_size(window, 1, source->grid[1]);
    int spread = band->spread[1];
    int first = (int)wh_divide_up(WH_MAX(0, -window->before[1]), spread);
    int end = (int)WH_MIN(window->input[1], wh_divide_up(width - window->before[1], spread));
    int64_t left = WH_MIN(width, first * spread + window->before[1]);
    int64_t right = spread > 1 ? left : left + WH_MAX(0, end - first);
    for (int i = 0; i < height; i++) {
        float *to = band->staging + i * width * LANES;
        int row = wh_tap_position(window, 0, band->first_row, 0) + i;
        bool inside =
            row >= 0 && row % band->spread[0] == 0 && row / band->spread[0] < window->input[0];
        for (int64_t j = 0; channel == 0 && j < left; j++)
            store(to + j * LANES, splat(0));
        for (int64_t j = inside ? right : left; channel == 0 && j < width; j++)
            store(to + j * LANES, splat(0));
        int64_t pixel = (int64_t)(row / band->spread[0]) * window->input[1] + first;
        if (inside)
            stage_row(to + left * LANES, wh_rows_from(source->pixels, pixel, channel), end - first,
                      spread * LANES, lanes_at(channel, source->channels), band);
    }
}

/* How the staged copy is walked, in floats. */
typedef struct walk {
    int size[2];
    int64_t tap[2];
    int64_t output[2];
    int64_t pitch; /* of the filters and the result */
} walk;

INLINE walk plan_walk(const wh_band *band)
{
    const wh_window *window = &band->source.window;
    int64_t row = (int64_t)wh_staged_size(window, 1, band->source.grid[1]) * LANES;
    return (walk){{window->size[0], window->size[1]},
                  {window->dilation[0] * row, window->dilation[1] * LANES},
                  {window->stride[0] * row, window->stride[1] * LANES},
                  wh_padded(band->source.channels)};
}

/* Calls `function` with the walk's steps across as constants, if they are among the usual ones.
 * The compiler then unrolls the taps, and loads each pixel once for all of them. */
#define WITH_WALK(how, function, ...) \
    do { \
        bool close = (how).tap[1] == LANES; \
        if (close && (how).size[1] == 3 && (how).output[1] == LANES) \
            function(fixed(how, 3, 1), __VA_ARGS__); \
        else if (close && (how).size[1] == 3 && (how).output[1] == 2 * LANES) \
            function(fixed(how, 3, 2), __VA_ARGS__); \
        else if (close && (how).size[1] == 5 && (how).output[1] == LANES) \
            function(fixed(how, 5, 1), __VA_ARGS__); \
        else if (close && (how).size[1] == 5 && (how).output[1] == 2 * LANES) \
            function(fixed(how, 5, 2), __VA_ARGS__); \
        else if (close && (how).size[1] == 7 && (how).output[1] == LANES) \
            function(fixed(how, 7, 1), __VA_ARGS__); \
        else \
            function(how, __VA_ARGS__); \
    } while (0)

INLINE walk fixed(walk how, int size, int stride)
{
    how.size[1] = size;
    how.tap[1] = LANES;
    how.output[1] = stride * LANES;
    return how;
}

INLINE void filter_pixels(walk how, vec *sums, const float *from, const float *weight)
{
    for (int down = 0; down < how.size[0]; down++, from += how.tap[0]) {
        for (int across = 0; across < how.size[1]; across++, weight += how.pitch) {
            UNROLLED
            for (int i = 0; i < WH_BAND_STEP; i++)
                sums[i] = multiply_add(load(from + across * how.tap[1] + i * how.output[1]),
                                       load(weight), sums[i]);
        }
    }
}

INLINE void filter_band(walk how, float *result, const wh_band *band, const float *filters,
                        int channel)
{
    int width = band->source.grid[1];
    patch at = {WH_BAND_STEP, 1, .column = channel,
                .last_lanes = lanes_at(channel, band->source.channels)};
    for (int64_t line = 0; line < band->rows; line++) {
        for (int left = 0; left < width; left += WH_BAND_STEP) {
            issue_prefetches(band->prefetches, 2 * WH_BAND_STEP);
            vec sums[WH_BAND_STEP];
            EACH_SUM(at, sums[i] = splat(0));
            filter_pixels(how, sums, band->staging + line * how.output[0] + left * how.output[1],
                          filters + channel);
            at.row = line * width + left;
            at.kept_rows = width - left;
            if (band->epilogue)
                run_epilogue(band->epilogue, sums, at);
            else
                EACH_SUM(at, if (row < at.kept_rows)
                                 store(result + (at.row + row) * how.pitch + channel, sums[i]));
        }
    }
}

TARGET static void depthwise(float *result, const wh_band *band, const float *filters)
{
    walk how = plan_walk(band);
    for (int channel = 0; channel < band->source.channels; channel += LANES) {
        stage(band, channel);
        WITH_WALK(how, filter_band, result, band, filters, channel);
    }
}

INLINE void correlate_row(walk how, float *sums, const float *from, wh_rows dy, int width,
                          int lanes, int64_t ahead)
{
    for (int left = 0; left < width; left += WH_BAND_STEP) {
        vec slopes[WH_BAND_STEP];
        UNROLLED
        for (int i = 0; i < WH_BAND_STEP; i++) {
            const char *at = dy.at + (left + i) * dy.stride;
            __builtin_prefetch(at + ahead, 0, 2);
            slopes[i] = left + i < width ? load_some(at, lanes, dy.half) : splat(0);
        }
        float *sum = sums;
        for (int down = 0; down < how.size[0]; down++) {
            const float *row = from + down * how.tap[0] + left * how.output[1];
            for (int across = 0; across < how.size[1]; across++, sum += how.pitch) {
                const float *tap = row + across * how.tap[1];
                vec part = load(tap) * slopes[0];
                UNROLLED
                for (int i = 1; i < WH_BAND_STEP; i++)
                    part = multiply_add(load(tap + i * how.output[1]), slopes[i], part);
                store(sum, load(sum) + part);
            }
        }
    }
}

TARGET static void depthwise_gradient(float *sums, const wh_band *band, wh_rows dy)
{
    walk how = plan_walk(band);
    int width = band->source.grid[1];
    for (int channel = 0; channel < band->source.channels; channel += LANES) {
        stage(band, channel);
        for (int64_t row = 0; row < band->rows; row++)
            WITH_WALK(how, correlate_row, sums + channel, band->staging + row * how.output[0],
                      wh_rows_from(dy, row * width, channel), width,
                      lanes_at(channel, band->source.channels), dy.stride * width * band->rows);
    }
}
