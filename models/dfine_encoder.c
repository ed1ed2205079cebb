/* D-FINE's hybrid encoder: attention within the coarsest map, then a path down the pyramid and one
 * back up it, with GELAN's blocks (Wang et al., 2024). */
#include "transformer.h"

#include <math.h>

static whet_value *conv_norm(whet_graph *graph, const char *name, whet_value *x, wh_conv conv)
{
    x = wh_conv_layer(graph, WH_NAME("model.encoder.%s.conv", name), x, conv);
    return wh_norm_layer(graph, WH_NAME("model.encoder.%s.norm", name), x);
}

static whet_value *unit(whet_graph *graph, const char *name, whet_value *x, int64_t channels,
                        int size)
{
    return whet_op_silu(graph, conv_norm(graph, name, x, (wh_conv){channels, .size = size}));
}

/* RepVGG blocks, beside a shortcut. */
static whet_value *cross_stage(whet_graph *graph, const char *name, whet_value *x, int64_t channels,
                               int repeats)
{
    whet_value *y = unit(graph, WH_NAME("%s.conv1", name), x, channels, 1);
    for (int i = 0; i < repeats; i++) {
        whet_value *wide = conv_norm(graph, WH_NAME("%s.bottlenecks.%d.conv1", name, i), y,
                                     (wh_conv){channels, .size = 3});
        y = conv_norm(graph, WH_NAME("%s.bottlenecks.%d.conv2", name, i), y,
                      (wh_conv){channels, .size = 1});
        y = whet_op_silu(graph, whet_op_add(graph, wide, y));
    }
    return whet_op_add(graph, y, unit(graph, WH_NAME("%s.conv2", name), x, channels, 1));
}

static whet_value *fuse(whet_graph *graph, const char *name, whet_value *a, whet_value *b,
                        const wh_set_plan *plan)
{
    int64_t width = plan->encoder.width;
    int64_t inner = (int64_t)(plan->expansion * (double)width / 2);
    whet_value *x = whet_op_concat(graph, 2, (whet_value *[]){a, b}, 1);
    whet_value *parts[3] = {unit(graph, WH_NAME("%s.conv1", name), x, 2 * width, 1)};
    x = whet_op_slice(graph, parts[0], 1, width, width);
    for (int i = 1; i < 3; i++) {
        x = cross_stage(graph, WH_NAME("%s.csp_rep%d", name, i), x, inner,
                        (int)rint(3 * plan->depth));
        x = parts[i] = unit(graph, WH_NAME("%s.conv%d", name, i + 1), x, inner, 3);
    }
    return unit(graph, WH_NAME("%s.conv4", name), whet_op_concat(graph, 3, parts, 1), width, 1);
}

/* The positions are the sines of rows, their cosines, and then the same of columns. */
static whet_value *attend(whet_graph *graph, whet_value *map, const wh_set_plan *plan)
{
    wh_waves waves = {.count = plan->encoder.width};
    int quarter = plan->encoder.width / 4;
    for (int i = 0; i < waves.count; i++) {
        (i < 2 * quarter ? waves.down : waves.across)[i] =
            (float)pow(10000, -(double)(i % quarter) / quarter);
        waves.phases[i] = i / quarter % 2 ? (float)M_PI_2 : 0;
    }
    whet_value *rows = whet_op_positions(graph, map, 2);
    wh_placed_tokens x = {
        .positions = wh_sine_positions(graph, &waves, rows, whet_op_positions(graph, map, 3))};
    x.tokens = wh_as_rows(graph, map);
    for (int i = 0; i < plan->encoder.layers; i++) {
        wh_transformer_layer layer = {graph, wh_make_name("model.encoder.encoder.0.layers.%d", i),
                                      &plan->encoder, plan->dropout};
        x.tokens = wh_feed_forward_part(&layer, wh_attention_part(&layer, "self_attn", x, x),
                                        whet_op_gelu);
    }
    return whet_op_reshape_like(graph, whet_op_transpose(graph, x.tokens, 3, (int[]){0, 2, 1}),
                                map);
}

static whet_value *project(whet_graph *graph, const char *name, whet_value *x, int64_t width)
{
    x = wh_conv_layer(graph, WH_NAME("%s.0", name), x, (wh_conv){width, .size = 1});
    return wh_norm_layer(graph, WH_NAME("%s.1", name), x);
}

void wh_dfine_encoder(whet_value **maps, whet_graph *graph, const wh_backbone *backbone,
                      const wh_set_plan *plan)
{
    int width = plan->encoder.width;
    int last = plan->levels - 1;
    for (int i = 0; i <= last; i++)
        maps[i] = project(graph, WH_NAME("model.encoder_input_proj.%d", i),
                          wh_map_from_end(backbone, last - i)->value, width);
    maps[last] = attend(graph, maps[last], plan);
    for (int i = last; i > 0; i--) {
        maps[i] = conv_norm(graph, WH_NAME("lateral_convs.%d", last - i), maps[i],
                            (wh_conv){width, .size = 1});
        whet_resizing how = {sizeof how, WHET_RESIZE_NEAREST, .like = maps[i - 1]};
        maps[i - 1] = fuse(graph, WH_NAME("fpn_blocks.%d", last - i),
                           whet_op_resize(graph, maps[i], &how), maps[i - 1], plan);
    }
    for (int i = 0; i < last; i++) {
        whet_value *x = conv_norm(graph, WH_NAME("downsample_convs.%d.conv1", i), maps[i],
                                  (wh_conv){width, .size = 1});
        x = conv_norm(graph, WH_NAME("downsample_convs.%d.conv2", i), x,
                      (wh_conv){width, 3, 2, .groups = width});
        maps[i + 1] = fuse(graph, WH_NAME("pan_blocks.%d", i), x, maps[i + 1], plan);
    }
    for (int i = 0; i <= last && plan->decoder.width != width; i++)
        maps[i] =
            project(graph, WH_NAME("model.decoder_input_proj.%d", i), maps[i], plan->decoder.width);
}
