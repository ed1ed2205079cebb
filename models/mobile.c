/* Networks of inverted residual blocks: MobileNetV2 (Sandler et al., 2018), MobileNetV3 (Howard et
 * al., 2019) and EfficientNet (Tan and Le, 2019). Dropout, stochastic depth and BatchNorm's
 * settings are those of the library whose names the weights have. */
#include "families.h"

#include <math.h>

typedef whet_value *(*activation)(whet_graph *graph, whet_value *x);

typedef struct row {
    int stage;
    int size;
    double expansion;
    int channels;
    int repeats;
    int stride;
    bool excites;
    activation activate;
} row;

typedef struct wh_mobile_family {
    enum { V2, V3, EFFICIENT } kind;
    int stem;
    int features; /* of the last convolution */
    int hidden;   /* V3: of the layer after the pool */
    activation activate;
    row rows[14];
} family;

static whet_value *relu6(whet_graph *graph, whet_value *x)
{
    return whet_op_clamp(graph, x, 0, 6);
}

#define RELU whet_op_relu
#define HARD whet_op_hard_swish
#define SILU whet_op_silu

/* clang-format off */
const family wh_mobilenet_v2 = {V2, 32, 1280, 0, relu6, {
    {0, 3, 1,  16, 1, 1, false, relu6},
    {1, 3, 6,  24, 2, 2, false, relu6},
    {2, 3, 6,  32, 3, 2, false, relu6},
    {3, 3, 6,  64, 4, 2, false, relu6},
    {4, 3, 6,  96, 3, 1, false, relu6},
    {5, 3, 6, 160, 3, 2, false, relu6},
    {6, 3, 6, 320, 1, 1, false, relu6}}};

const family wh_mobilenet_v3_large = {V3, 16, 960, 1280, HARD, {
    {0, 3, 1,    16, 1, 1, false, RELU},
    {1, 3, 4,    24, 1, 2, false, RELU},
    {1, 3, 3,    24, 1, 1, false, RELU},
    {2, 5, 3,    40, 3, 2, true,  RELU},
    {3, 3, 6,    80, 1, 2, false, HARD},
    {3, 3, 2.5,  80, 1, 1, false, HARD},
    {3, 3, 2.3,  80, 2, 1, false, HARD},
    {4, 3, 6,   112, 2, 1, true,  HARD},
    {5, 5, 6,   160, 3, 2, true,  HARD}}};

const family wh_mobilenet_v3_small = {V3, 16, 576, 1024, HARD, {
    {0, 3, 1,    16, 1, 2, true,  RELU},
    {1, 3, 4.5,  24, 1, 2, false, RELU},
    {1, 3, 3.67, 24, 1, 1, false, RELU},
    {2, 5, 4,    40, 1, 2, true,  HARD},
    {2, 5, 6,    40, 2, 1, true,  HARD},
    {3, 5, 3,    48, 2, 1, true,  HARD},
    {4, 5, 6,    96, 3, 2, true,  HARD}}};

const family wh_efficientnet = {EFFICIENT, 32, 1280, 0, SILU, {
    {0, 3, 1,  16, 1, 1, true, SILU},
    {1, 3, 6,  24, 2, 2, true, SILU},
    {2, 5, 6,  40, 2, 2, true, SILU},
    {3, 3, 6,  80, 3, 2, true, SILU},
    {4, 5, 6, 112, 3, 1, true, SILU},
    {5, 5, 6, 192, 4, 2, true, SILU},
    {6, 3, 6, 320, 1, 1, true, SILU}}};
/* clang-format on */

typedef struct place {
    whet_graph *graph;
    const wh_plan *plan;
    bool timm;
    const char *root; /* what every name starts with */
    int stage;
    int block; /* within its stage */
    int index; /* among all blocks */
    int total;
    int stride; /* of the block's input, in the image's pixels */
    int dilation;
    int nominal;    /* the block's input channels, at the full width */
    wh_name prefix; /* the block's name */
    int part;       /* how many parts the block has so far, by which torchvision names them */
    int norms;      /* likewise its BatchNorms, for timm */
} place;

/* The nearest multiple of 8, unless that loses over a tenth. */
static int64_t rounded(double channels)
{
    double multiple = fmax(8, floor(channels / 8 + 0.5) * 8);
    return (int64_t)(multiple < 0.9 * channels ? multiple + 8 : multiple);
}

static int64_t widened(const place *at, int64_t channels)
{
    return rounded((double)channels * (at->plan->width ? at->plan->width : 1));
}

static bool is_torchvision_v3(const place *at)
{
    return !at->timm && at->plan->mobile->kind == V3;
}

/* torchvision's V3 widens the paper's expanded channels. The others expand the widened input. */
static int64_t expanded(const place *at, int64_t inputs, double expansion)
{
    return is_torchvision_v3(at) ? widened(at, rounded(at->nominal * expansion))
                                 : rounded((double)inputs * expansion);
}

static int repeats_of(const wh_plan *plan, const row *spec)
{
    return (int)ceil(spec->repeats * (plan->depth ? plan->depth : 1));
}

static whet_value *conv_norm(const place *at, const char *conv_name, const char *norm_name,
                             whet_value *x, wh_conv conv)
{
    bool slow = is_torchvision_v3(at);
    x = wh_conv_layer(at->graph, WH_NAME("%s%s", at->root, conv_name), x, conv);
    return wh_tuned_norm_layer(at->graph, WH_NAME("%s%s", at->root, norm_name), x,
                               slow ? 1e-3F : 1e-5F, slow ? 0.01F : 0.1F);
}

/* The next part of a block. `role` is timm's name for its convolution. */
static whet_value *unit(place *at, const char *role, whet_value *x, wh_conv conv,
                        activation activate)
{
    const char *block = at->prefix.text;
    int part = at->part++;
    if (at->timm)
        x = conv_norm(at, WH_NAME("%s.%s", block, role), WH_NAME("%s.bn%d", block, ++at->norms), x,
                      conv);
    else if (!activate && at->plan->mobile->kind == V2)
        x = conv_norm(at, WH_NAME("%s.%d", block, part), WH_NAME("%s.%d", block, part + 1), x,
                      conv);
    else
        x = conv_norm(at, WH_NAME("%s.%d.0", block, part), WH_NAME("%s.%d.1", block, part), x,
                      conv);
    return activate ? activate(at->graph, x) : x;
}

static whet_value *squeeze_and_excite(place *at, whet_value *x, int64_t block_inputs)
{
    whet_graph *graph = at->graph;
    bool hard = at->plan->mobile->kind == V3;
    int64_t channels = whet_value_size(x, 1);
    wh_name name = at->timm ? wh_make_name("%s%s.se", at->root, at->prefix.text)
                            : wh_make_name("%s%s.%d", at->root, at->prefix.text, at->part++);
    wh_conv squeeze = {hard ? rounded((double)channels / 4) : block_inputs / 4, 1, .bias = true};
    whet_value *gate =
        wh_conv_layer(graph, WH_NAME("%s.%s", name.text, at->timm ? "conv_reduce" : "fc1"),
                      wh_global_pool(graph, x, true), squeeze);
    gate = (hard ? RELU : SILU)(graph, gate);
    gate = wh_conv_layer(graph, WH_NAME("%s.%s", name.text, at->timm ? "conv_expand" : "fc2"), gate,
                         (wh_conv){channels, 1, .bias = true});
    return whet_op_multiply(graph, x, (hard ? whet_op_hard_sigmoid : whet_op_sigmoid)(graph, gate));
}

static wh_name block_name(const place *at)
{
    if (at->timm)
        return wh_make_name("blocks.%d.%d", at->stage, at->block);
    if (at->plan->mobile->kind == EFFICIENT)
        return wh_make_name("features.%d.%d.block", at->stage + 1, at->block);
    return wh_make_name("features.%d.%s", at->index + 1,
                        at->plan->mobile->kind == V2 ? "conv" : "block");
}

/* A block that dilates in place of its stride gets no shortcut, since it was trained without. */
static whet_value *inverted_residual(place at, whet_value *x, const row *spec, int stride,
                                     bool dilates)
{
    int64_t inputs = whet_value_size(x, 1);
    int64_t inner = expanded(&at, inputs, spec->expansion);
    bool expands = inner != inputs;
    at.prefix = block_name(&at);
    whet_value *y =
        expands ? unit(&at, "conv_pw", x, (wh_conv){inner, .size = 1}, spec->activate) : x;
    y = unit(&at, "conv_dw", y,
             (wh_conv){inner, spec->size, dilates ? 1 : stride, at.dilation, .groups = (int)inner},
             spec->activate);
    if (spec->excites)
        y = squeeze_and_excite(&at, y, inputs);
    y = unit(&at, expands ? "conv_pwl" : "conv_pw", y,
             (wh_conv){widened(&at, spec->channels), .size = 1}, NULL);
    if (stride != 1 || whet_value_size(y, 1) != inputs)
        return y;
    if (!at.timm && at.plan->mobile->kind == EFFICIENT)
        y = whet_op_stochastic_depth(at.graph, y, 0.2F * (float)at.index / (float)at.total);
    return whet_op_add(at.graph, y, x);
}

static whet_value *last_convolution(const place *at, whet_value *x)
{
    const family *net = at->plan->mobile;
    wh_conv conv = {widened(at, net->features), .size = 1};
    if (net->kind == V2 && at->plan->width < 1)
        conv.channels = net->features;
    else if (is_torchvision_v3(at))
        conv.channels = 6 * whet_value_size(x, 1);
    int number = net->kind == EFFICIENT ? at->stage + 2 : at->total + 1;
    if (!at->timm)
        return conv_norm(at, WH_NAME("features.%d.0", number), WH_NAME("features.%d.1", number), x,
                         conv);
    if (net->kind == V3)
        return conv_norm(at, WH_NAME("blocks.%d.0.conv", at->stage + 1),
                         WH_NAME("blocks.%d.0.bn1", at->stage + 1), x, conv);
    return conv_norm(at, "conv_head", "bn2", x, conv);
}

static wh_classifier_layers classifier_layers(const place *at)
{
    int hidden = at->plan->mobile->hidden;
    if (at->timm)
        return (wh_classifier_layers){.hidden = hidden ? "conv_head" : NULL,
                                      .hidden_width = hidden,
                                      .hidden_is_conv = true,
                                      .logits = "classifier",
                                      .plain_logits = hidden ? "classifier" : NULL};
    return (wh_classifier_layers){.hidden = hidden ? "classifier.0" : NULL,
                                  .hidden_width = widened(at, hidden),
                                  .dropout = 0.2F,
                                  .logits = hidden ? "classifier.3" : "classifier.1",
                                  .plain_logits = hidden ? "classifier" : NULL};
}

static whet_value *stem(const place *at, whet_value *x)
{
    const family *net = at->plan->mobile;
    /* timm does not narrow the stem of a V3 that is already very narrow. */
    bool keeps_stem = at->timm && net->kind == V3 && at->plan->width < 0.75;
    x = conv_norm(at, at->timm ? "conv_stem" : "features.0.0", at->timm ? "bn1" : "features.0.1", x,
                  (wh_conv){keeps_stem ? net->stem : widened(at, net->stem), 3, .stride = 2});
    return net->activate(at->graph, x);
}

static whet_value *blocks_of_row(place *at, whet_value *x, const row *spec, bool dilates)
{
    at->block = spec->stage == at->stage ? at->block : 0;
    at->stage = spec->stage;
    for (int i = 0; i < repeats_of(at->plan, spec); i++, at->block++, at->index++) {
        int stride = i ? 1 : spec->stride;
        x = inverted_residual(*at, x, spec, stride, dilates);
        at->stride *= dilates ? 1 : stride;
        at->dilation *= dilates ? stride : 1;
        at->nominal = spec->channels;
    }
    return x;
}

/* The maps are what each block with a stride reads, and the last convolution's result. */
void wh_build_mobile(wh_backbone *out, whet_graph *graph, whet_value *image,
                     const wh_backbone_request *request)
{
    const family *net = request->plan->mobile;
    place at = {graph,
                request->plan,
                .timm = request->variant->naming == WH_NAMING_TIMM,
                .root = request->prefix,
                .stride = 2,
                .dilation = 1,
                .nominal = net->stem};
    for (const row *spec = net->rows; spec->repeats; spec++)
        at.total += repeats_of(at.plan, spec);

    whet_value *x = stem(&at, image);
    for (const row *spec = net->rows; spec->repeats; spec++) {
        if (spec->stride > 1)
            wh_offer_map(out, at.index ? WH_NAME("blocks.%d", at.stage) : "bn1", x, at.stride);
        x = blocks_of_row(&at, x, spec, wh_must_dilate(request, at.stride));
    }
    x = net->activate(graph, last_convolution(&at, x));
    wh_offer_map(out, net->kind == V3 ? WH_NAME("blocks.%d", at.stage + 1) : "bn2", x, at.stride);
    out->classifier = classifier_layers(&at);
}
