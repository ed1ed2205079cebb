/* Making a region's CUDA source, and compiling it with NVRTC. */
#include "backend_cuda/region/source.h"

#include "core/random.h"

#include <nvrtc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>

/* The .cuh files, one after another. The definitions in front of them pick a kernel. */
static const char kernel_text[] =
#include "region_kernel.inc"
    ;

int wh_region_operand_count(const wh_region *region)
{
    return region->load_count + region->store_count + region->total_count;
}

const wh_operand *wh_region_operand(const wh_region *region, int index)
{
    if (index < region->load_count)
        return &region->loads[index];
    index -= region->load_count;
    return index < region->store_count ? &region->stores[index]
                                       : &region->totals[index - region->store_count].result;
}

bool wh_packs_fit(const wh_group *group, int width)
{
    const wh_region *region = group->region;
    int inner = region->rank - 1;
    bool fit = region->size[inner] % width == 0;
    for (int i = 0; fit && i < wh_region_operand_count(region); i++) {
        const wh_operand *operand = wh_region_operand(region, i);
        if (operand->strides[inner] == 0)
            continue;
        fit = operand->strides[inner] == 1 &&
              (operand->offset + wh_group_operand(group, operand->address)->offset) % width == 0;
        for (int axis = 0; axis < inner; axis++)
            fit &= operand->strides[axis] % width == 0;
    }
    return fit;
}

static bool is_loaded_once(const wh_region *region, const wh_operand *load, unsigned looped)
{
    for (int axis = 0; axis < region->rank; axis++)
        if (looped >> axis & 1 && load->strides[axis] != 0)
            return false;
    return true;
}

int wh_count_streams(const wh_region *region, wh_region_form form)
{
    int streams = 0;
    for (int i = 0; i < region->load_count; i++)
        streams += region->loads[i].address != form.made &&
                   !is_loaded_once(region, &region->loads[i], form.looped);
    return streams;
}

wh_region_form wh_choose_region_form(const wh_group *group)
{
    const wh_region *region = group->region;
    wh_region_form form = {.width = 1,
                           .made = -1,
                           .looped = region->total_count ? region->reduced
                                                         : (1U << (region->rank - 1)) - 1};
    bool has_narrow = false;
    int streams = wh_count_streams(region, form);
    for (int i = 0; i < region->load_count + region->store_count; i++)
        has_narrow |= wh_dtype_size(wh_region_operand(region, i)->dtype) < sizeof(float);

    /* 16 bytes an access, and about 100 in flight per thread. */
    if (has_narrow && wh_packs_fit(group, 8))
        form.width = 8;
    else if (wh_packs_fit(group, 4))
        form.width = 4;
    form.unroll = streams == 1 || streams == 2 ? 4 : streams == 3 || streams == 4 ? 2 : 1;
    return form;
}

static void print_operands(FILE *text, const wh_region *region, wh_region_form form)
{
    static const char *const kinds[] = {"SUM", "MAX", "MEAN", "VARIANCE"};
    int operand = 0;
    fputs("#define LOADS(X)", text);
    for (int i = 0; i < region->load_count; i++) {
        const wh_operand *load = &region->loads[i];
        operand++;
        if (load->address != form.made)
            fprintf(text, " X(%d, %s, %d, %d)", i, wh_dtype_name(load->dtype),
                    load->strides[region->rank - 1] ? form.width : 1,
                    is_loaded_once(region, load, form.looped));
    }
    fputs("\n#define STORES(X)", text);
    for (int i = 0; i < region->store_count; i++)
        fprintf(text, " X(%d, %s, %d)", operand++, wh_dtype_name(region->stores[i].dtype),
                region->stores[i].source);
    fputs("\n#define TOTALS(X)", text);
    for (int i = 0; i < region->total_count; i++) {
        const wh_region_total *total = &region->totals[i];
        fprintf(text, " X(%d, %d, %s, %d, %d, %s)", i, operand++, kinds[total->kind],
                total->result.source,
                region->loads[total->pivot].address == form.made ? -1 : total->pivot,
                wh_dtype_name(region->loads[total->pivot].dtype));
    }
}

/* What is made is not in memory, so it has no pivot. It has 16 bits, whose squares f32 holds
 * exactly. */
static void print_made(FILE *text, const wh_region *region, wh_region_form form)
{
    bool first = true;
    fputs("\n#define PIVOTS", text);
    int made = 0;
    for (int i = 0; i < region->load_count; i++) {
        if (region->loads[i].address != form.made)
            continue;
        if (first)
            made = i;
        else
            fprintf(text, " const float r%d = 0;", i);
        first = false;
    }
    if (form.maker != WH_MAKER_NONE)
        fprintf(text, "\n#define PRODUCED r%d\n#define TYPE %s", made, wh_dtype_name(form.dtype));
    if (form.maker == WH_MAKER_THIN)
        fprintf(text, "\n#define SLICES_AT_ONCE %d\n#define TRANSPOSED %d\n#define TAPS_ACROSS %d",
                WH_MIN(form.slices, 2), form.transposed, form.pointwise ? 0 : form.taps[1]);
    if (form.maker == WH_MAKER_DEPTHWISE || form.maker == WH_MAKER_POOL_GRADIENT)
        fprintf(text,
                "\n#define GATHER %s\n#define TAPS_DOWN %d\n#define TAPS_ACROSS %d\n#define SPREAD "
                "%d\n#define STRIDE %d\n#define ORIGIN (%d)\n#define STEP (%d)",
                form.maker == WH_MAKER_DEPTHWISE ? "DEPTHWISE" : "POOL_GRADIENT", form.taps[0],
                form.taps[1], form.spread, form.stride, form.origin, form.step);
}

void wh_define_product(char text[WH_PRODUCT_TEXT], whet_dtype dtype, int columns,
                       bool left_transposed, bool right_transposed)
{
    int sums = columns / 2;
    const char *type = wh_dtype_name(dtype);
    const char *end = text + WH_PRODUCT_TEXT;
    text += snprintf(
        text, (size_t)(end - text),
        "#define MULTIPLY(d, a, b, adding) asm volatile(\"{.reg .pred p; setp.ne.u32 p, %%%d, 0; "
        "wgmma.mma_async.sync.aligned.m64n%dk16.f32.%s.%s {",
        sums + 2, columns, type, type);
    for (int i = 0; i < sums; i++)
        text += snprintf(text, (size_t)(end - text), "%s%%%d", i ? "," : "", i);
    text += snprintf(text, (size_t)(end - text), "}, %%%d, %%%d, p, 1, 1, %d, %d;}\" :", sums,
                     sums + 1, left_transposed, right_transposed);
    for (int i = 0; i < sums; i++)
        text += snprintf(text, (size_t)(end - text), "%s\"+f\"(d[%d])", i ? "," : "", i);
    snprintf(text, (size_t)(end - text), " : \"l\"(a), \"l\"(b), \"r\"(adding))\n");
}

static void print_product(FILE *text, wh_region_form form)
{
    char product[WH_PRODUCT_TEXT];
    if (form.maker == WH_MAKER_GEMM) {
        wh_define_product(product, form.dtype, form.columns, false, form.transposed);
        fprintf(text,
                "\n#define WARPGROUPS %d\n#define TILE_COLUMNS %d\n#define STAGES %d\n#define "
                "RESIDENT %d\n#define SPLITS %d",
                form.warpgroups, form.columns, form.stages, form.resident, form.splits);
    } else {
        wh_define_product(product, form.dtype, form.rows, form.transposed, false);
        fprintf(text,
                "\n#define TILE_PIXELS %d\n#define WIDE %d\n#define FINISHERS %d\n#define "
                "STEM_DOWN %d\n#define STEM_ACROSS %d\n#define STEM_PITCH %d",
                form.rows, form.columns == 128, form.finishers, form.stem * form.taps[0],
                form.stem * form.taps[1], wh_stem_pitch(form.rows));
    }
    fprintf(text, "\n#define TRANSPOSED %d\n#define POINTWISE %d\n%s", form.transposed,
            form.pointwise, product);
}

static void print_steps(FILE *text, const wh_region *region)
{
    fputs("\n#define STEPS PIVOTS", text);
    for (int i = 0; i < region->step_count; i++) {
        const wh_region_step *step = &region->steps[i];
        fprintf(text, " float r%d; {", region->load_count + i);
        for (int j = 0; j < step->arity; j++)
            fprintf(text, " const float %c = r%d;", 'a' + j, step->in[j]);
        fprintf(text, " r%d = %s; }", region->load_count + i, step->op->formula);
    }
    fputs("\n", text);
}

char *wh_region_definitions(const wh_region *region, wh_region_form form)
{
    char *definitions = NULL;
    size_t size;
    FILE *text = open_memstream(&definitions, &size);
    if (text) {
        fprintf(text,
                "#define RANK %d\n#define OPERANDS %d\n#define TOTAL_COUNT %d\n#define WIDTH "
                "%d\n#define UNROLL %d\n#define LOOPED %uu\n",
                region->rank, wh_region_operand_count(region), region->total_count, form.width,
                form.unroll, form.looped);
        print_operands(text, region, form);
        print_made(text, region, form);
        if (form.maker == WH_MAKER_GEMM || wh_is_bulk(form.maker))
            print_product(text, form);
        print_steps(text, region);
        bool written = !ferror(text);
        if (fclose(text) == 0 && written)
            return definitions;
    }
    free(definitions);
    wh_set_error("the host ran out of memory for a kernel's source");
    return NULL;
}

uint64_t wh_region_compiler_hash(void)
{
    int version[2] = {0};
    nvrtcVersion(&version[0], &version[1]);
    return wh_hash(wh_hash_text(0, kernel_text), version, sizeof version);
}

static whet_status compile_failure(nvrtcProgram program, nvrtcResult result)
{
    size_t size = 0;
    char *log = program && nvrtcGetProgramLogSize(program, &size) == NVRTC_SUCCESS
                    ? wh_allocate(size + 1, 1)
                    : NULL;
    if (log)
        nvrtcGetProgramLog(program, log);
    wh_set_error("NVRTC could not compile a kernel (%s): %s", nvrtcGetErrorString(result),
                 log ? log : "");
    free(log);
    /* An invalid option is a GPU newer than this NVRTC. */
    return result == NVRTC_ERROR_OUT_OF_MEMORY    ? WHET_OUT_OF_MEMORY
           : result == NVRTC_ERROR_INVALID_OPTION ? WHET_UNSUPPORTED
                                                  : WHET_INTERNAL_ERROR;
}

static whet_status compile(const char *source, int capability, void **image, size_t *size)
{
    char architecture[40];
    snprintf(architecture, sizeof architecture, "--gpu-architecture=sm_%d%s", capability,
             capability == 90 ? "a" : "");
    /* By default NVRTC raises the process's stack limit, and from 12.9 keeps a cache of its own. */
    const char *options[] = {architecture, "--std=c++17", "--disable-warnings",
                             "--modify-stack-limit=false", "--no-cache"};
    int version[2] = {0};
    nvrtcVersion(&version[0], &version[1]);
    int option_count = (int)WH_COUNT(options) - (100 * version[0] + version[1] < 1209);
    nvrtcProgram program = NULL;
    nvrtcResult result = nvrtcCreateProgram(&program, source, "region.cu", 0, NULL, NULL);
    if (result == NVRTC_SUCCESS)
        result = nvrtcCompileProgram(program, option_count, options);
    if (result == NVRTC_SUCCESS)
        result = nvrtcGetCUBINSize(program, size);
    if (result == NVRTC_SUCCESS) {
        *image = wh_allocate(*size, 1);
        result = *image ? nvrtcGetCUBIN(program, *image) : NVRTC_ERROR_OUT_OF_MEMORY;
    }
    whet_status status = result == NVRTC_SUCCESS ? WHET_OK : compile_failure(program, result);
    if (program)
        nvrtcDestroyProgram(&program);
    return status;
}

/* NVRTC's first compilation takes these signals over, and gives the handlers back without their
 * flags. So that one is of nothing, and the host's are then restored in full. */
static void start_compiler(void)
{
    static const int taken[] = {SIGINT, SIGTERM, SIGXFSZ};
    struct sigaction hosts[WH_COUNT(taken)];
    void *image = NULL;
    size_t size;
    for (size_t i = 0; i < WH_COUNT(taken); i++)
        sigaction(taken[i], NULL, &hosts[i]);
    compile("", 75, &image, &size);
    free(image);
    for (size_t i = 0; i < WH_COUNT(taken); i++)
        sigaction(taken[i], &hosts[i], NULL);
}

whet_status wh_compile_region(const char *definitions, int capability, void **image, size_t *size)
{
    static pthread_once_t started = PTHREAD_ONCE_INIT;
    pthread_once(&started, start_compiler);
    *image = NULL;
    char *source = wh_format("%s%s", definitions, kernel_text);
    whet_status status = source ? compile(source, capability, image, size) : WHET_OUT_OF_MEMORY;
    free(source);
    return status;
}
