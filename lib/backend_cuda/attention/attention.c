/* Grids and tensor maps for kernels/attention.cuh, which takes heads of 64 on Hopper. cuDNN has the
 * rest. Its tiles are too long for an image's few hundred tokens, and every process compiles them.
 */
#include "backend_cuda/attention/attention.h"

#include "backend_cuda/conv/algorithm.h"
#include "backend_cuda/conv/tma.h"
#include "backend_cuda/vendor/vendor.h"

enum { QUERY, KEY, VALUE, RESULT, STATISTICS, GRADIENT, SLOPES };
enum { SIZE = 64, TILE = 64, MOST_TOKENS = 2048, MOST_BLOCKS = 65535, SHARED_BYTES = 100 << 10 };

/* The kernel's Plan. */
typedef struct plan {
    unsigned char maps[4][sizeof(CUtensorMap)];
    void *result;
    float *statistics;
    const void *gradient;
    void *facts;
    void *slopes[3];
    int apart;
    int tokens;
    float scale;
    unsigned char padding[60];
} plan;

typedef struct attention_kernel {
    wh_kernel base;
    plan plan;
    int64_t samples;
    int64_t width; /* of a token of the result */
    int launch_count;
    wh_jit_kernel launches[2];
} attention_kernel;

static bool is_backward(const wh_group *group)
{
    return wh_opcode_of(group) == WH_OP_ATTENTION_BACKWARD;
}

static bool takes_shape(const wh_gpu *gpu, const int64_t *dim, float scale)
{
    return gpu->capability == WH_HOPPER && gpu->shared_bytes >= SHARED_BYTES && dim[3] == SIZE &&
           dim[1] <= MOST_TOKENS && WH_MAX(dim[0], dim[2]) <= MOST_BLOCKS && scale > 0;
}

static bool suits(const wh_gpu *gpu, const wh_group *group)
{
    return takes_shape(gpu, wh_group_operand(group, RESULT)->shape.dim,
                       ((const wh_attention *)group->nodes[0]->attributes)->scale);
}

bool wh_gpu_fuses_attention(void *device, const wh_shape *query, float scale)
{
    const wh_gpu *gpu = device;
    return takes_shape(gpu, query->dim, scale) || wh_cudnn_attention_is_sound(gpu->host);
}

/* Two warpgroups share what they read, unless that would leave multiprocessors idle. */
static int count_warpgroups(const wh_gpu *gpu, const wh_group *group)
{
    const int64_t *dim = wh_group_operand(group, RESULT)->shape.dim;
    return dim[1] > TILE && dim[0] * dim[2] * wh_divide_up(dim[1], TILE) > gpu->multiprocessors ? 2
                                                                                                : 1;
}

static char *define(const wh_gpu *gpu, const wh_group *group)
{
    whet_dtype dtype = group->in[QUERY]->dtype;
    return wh_format("#define ATTENDING %d\n#define BACKWARD %d\n#define TYPE %s\n#define "
                     "TYPE_NAME \"%s\"\n%s",
                     count_warpgroups(gpu, group), is_backward(group), wh_dtype_name(dtype),
                     wh_dtype_name(dtype), wh_define_wgmma(dtype, TILE / 2, false, false).text);
}

static whet_status map_operands(attention_kernel *kernel, void *const *addresses)
{
    plan *own = &kernel->plan;
    int64_t sizes[] = {kernel->width + (int64_t)2 * own->apart, own->tokens, kernel->samples};
    for (int i = QUERY; i <= VALUE; i++)
        WH_TRY(wh_map_lines(own->maps[i], addresses[i], sizes, TILE, 1));
    own->result = addresses[RESULT];
    own->statistics = addresses[STATISTICS];
    if (kernel->launch_count == 1)
        return WHET_OK;
    int64_t apart = own->apart ? own->apart : kernel->samples * own->tokens * kernel->width;
    for (int i = QUERY; i <= VALUE; i++)
        own->slopes[i] = (uint16_t *)addresses[SLOPES] + i * apart;
    own->gradient = addresses[GRADIENT];
    sizes[0] = kernel->width;
    return wh_map_lines(own->maps[3], addresses[GRADIENT], sizes, TILE, 1);
}

static whet_status run(wh_kernel *base, const wh_launch_context *context)
{
    attention_kernel *kernel = (attention_kernel *)base;
    WH_TRY(map_operands(kernel, context->addresses));
    kernel->plan.facts = context->workspace;
    for (int i = 0; i < kernel->launch_count; i++)
        WH_TRY(wh_jit_launch(&kernel->launches[i], context, (void *[]){&kernel->plan}));
    return WHET_OK;
}

whet_status wh_gpu_prepare_attention(wh_gpu *gpu, const wh_prepare_request *request,
                                     wh_kernel **out)
{
    const wh_group *group = request->group;
    if (!suits(gpu, group))
        return wh_cudnn_prepare_attention(gpu, request, out);
    CUmodule module;
    char *definitions = define(gpu, group);
    whet_status status =
        definitions ? wh_jit_module(gpu, definitions, &module) : WHET_OUT_OF_MEMORY;
    free(definitions);
    WH_TRY(status);

    WH_TRY(wh_kernel_create(out, sizeof(attention_kernel), run));
    attention_kernel *kernel = (attention_kernel *)*out;
    const wh_attention *how = group->nodes[0]->attributes;
    const int64_t *dim = wh_group_operand(group, RESULT)->shape.dim;
    int64_t tiles = wh_divide_up(dim[1], TILE);
    int64_t warpgroups = count_warpgroups(gpu, group);
    kernel->base.algorithm = "flash attention";
    kernel->samples = dim[0];
    kernel->width = dim[2] * SIZE;
    kernel->plan = (plan){
        .apart = how->packed ? (int)kernel->width : 0, .tokens = (int)dim[1], .scale = how->scale};
    kernel->launch_count = 1 + is_backward(group);
    wh_grid grid = {{wh_divide_up(tiles, warpgroups), dim[2], dim[0]},
                    {128 * warpgroups, 1},
                    .shared_bytes = SHARED_BYTES};
    if (!is_backward(group))
        return wh_jit_prepare(&kernel->launches[0], gpu, module, "attend", grid);
    kernel->base.workspace_size = (size_t)(dim[0] * dim[2] * tiles) * TILE * 2 * sizeof(float);
    WH_TRY(wh_jit_prepare(&kernel->launches[0], gpu, module, "query_gradient", grid));
    return wh_jit_prepare(&kernel->launches[1], gpu, module, "key_gradient", grid);
}

void wh_list_attention_source(wh_gpu *gpu, const wh_prepare_request *request, wh_jit_batch *batch)
{
    char *definitions = suits(gpu, request->group) ? define(gpu, request->group) : NULL;
    wh_jit_batch_add(batch, definitions);
    free(definitions);
}
