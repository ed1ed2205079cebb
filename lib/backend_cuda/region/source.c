/* Writes a region as the preprocessor definitions that its kernel is compiled with. */
#include "backend_cuda/region/source.h"

#include <stdio.h>

enum { MANY_ROWS = 1 << 14 };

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

unsigned wh_looped_axes(const wh_region *region)
{
    return region->total_count || region->by_row ? region->reduced : (1U << (region->rank - 1)) - 1;
}

int wh_count_streams(const wh_region *region)
{
    int streams = 0;
    for (int i = 0; i < region->load_count; i++)
        streams += region->loads[i].address != WH_PRODUCED &&
                   !is_loaded_once(region, &region->loads[i], wh_looped_axes(region));
    return streams;
}

wh_region_form wh_choose_region_form(const wh_group *group)
{
    const wh_region *region = group->region;
    wh_region_form form = {.width = 1, .looped = wh_looped_axes(region)};
    bool has_narrow = false;
    int streams = wh_count_streams(region);
    for (int i = 0; i < region->load_count + region->store_count; i++)
        has_narrow |= wh_dtype_size(wh_region_operand(region, i)->dtype) < sizeof(float);

    /* 16 bytes an access, and about 100 in flight per thread. */
    if (has_narrow && wh_packs_fit(group, 8))
        form.width = 8;
    else if (wh_packs_fit(group, 4))
        form.width = 4;
    if (region->by_row) {
        int packs = (int)region->size[region->rank - 1] / form.width;
        int most = form.width == 1 && region->size[0] >= MANY_ROWS ? 8 : 3;
        for (form.sharers = 1; form.sharers < 32 && most * form.sharers < packs;)
            form.sharers *= 2;
        form.unroll = (int)wh_divide_up(packs, form.sharers);
        return form;
    }
    form.unroll = streams == 1 || streams == 2 ? 4 : streams == 3 || streams == 4 ? 2 : 1;
    return form;
}

static bool quantizes(const wh_region *region, int index)
{
    return !region->by_row && index >= region->load_count &&
           region->steps[index - region->load_count].op->function == WH_FUNCTION_quantize;
}

/* A store of bytes saturates, so it takes a quantized value from before that is clamped. */
static void print_operands(FILE *text, const wh_region *region, wh_region_form form)
{
    static const char *const kinds[] = {"SUM", "MAX", "MEAN", "VARIANCE"};
    int operand = 0;
    fputs("#define LOADS(X)", text);
    for (int i = 0; i < region->load_count; i++) {
        const wh_operand *load = &region->loads[i];
        operand++;
        if (load->address != WH_PRODUCED)
            fprintf(text, " X(%d, %s, %d, %d)", i, wh_dtype_name(load->dtype),
                    load->strides[region->rank - 1] ? form.width : 1,
                    is_loaded_once(region, load, form.looped));
    }
    fputs("\n#define STORES(X)", text);
    for (int i = 0; i < region->store_count; i++) {
        const wh_operand *store = &region->stores[i];
        fprintf(text, " X(%d, %s, %d%s)", operand++, wh_dtype_name(store->dtype), store->source,
                store->dtype == WHET_U8 && quantizes(region, store->source) ? "_unclamped" : "");
    }
    fputs("\n#define TOTALS(X)", text);
    for (int i = 0; i < region->total_count; i++) {
        const wh_region_total *total = &region->totals[i];
        fprintf(text, " X(%d, %d, %s, %d, %d, %s)", i, operand++, kinds[total->kind],
                total->result.source,
                region->loads[total->pivot].address == WH_PRODUCED ? -1 : total->pivot,
                wh_dtype_name(region->loads[total->pivot].dtype));
    }
}

/* Statistics are normally summed about a pivot, one of the values themselves, so that a large mean
 * costs the variance no accuracy. A convolution's result is not in memory to take a pivot from, so
 * its pivot is 0. That is safe: it has 16 bits, and f32 holds their squares exactly.
 *
 * The first load of that result is the result itself, and any others are those pivots. */
static void print_produced(FILE *text, const wh_region *region)
{
    int result = -1;
    fputs("\n#define PIVOTS", text);
    for (int i = 0; i < region->load_count; i++) {
        if (region->loads[i].address == WH_PRODUCED && result >= 0)
            fprintf(text, " const float r%d = 0;", i);
        else if (region->loads[i].address == WH_PRODUCED)
            result = i;
    }
    if (result >= 0)
        fprintf(text, "\n#define PRODUCED r%d\n#define TYPE %s", result,
                wh_dtype_name(region->loads[result].dtype));
}

/* Each register holds all of a thread's share of the row. */
static void print_row_steps(FILE *text, const wh_region *region, wh_region_form form)
{
    static const char *const kinds[] = {
        [WH_REDUCE_SUM] = "SUM", [WH_REDUCE_MAX] = "MAX", [WH_REDUCE_STATISTICS] = "MEAN"};
    fprintf(text, "\n#define SHARERS %d\n#define TOTAL_STORES 0ull", form.sharers);
    for (int i = 0; i < region->store_count; i++)
        if (region->stores[i].strides[region->rank - 1] == 0)
            fprintf(text, " | 1ull << %d", region->stores[i].source);
    fputs("\n#define STEPS", text);
    for (int i = 0; i < region->step_count; i++) {
        const wh_region_step *step = &region->steps[i];
        int own = region->load_count + i;
        fprintf(text, " float r%d[HELD];", own);
        if (step->op->reduction) {
            fprintf(text, " reduce_row(%s, r%d, r%d, packs);", kinds[step->op->reduction], own,
                    step->in[0]);
            continue;
        }
        fputs(" EACH_HELD {", text);
        for (int j = 0; j < step->arity; j++)
            fprintf(text, " const float %c = r%d[held];", 'a' + j, step->in[j]);
        fprintf(text, " r%d[held] = %s; }", own, step->op->formula);
    }
    fputs("\n", text);
}

static void print_steps(FILE *text, const wh_region *region)
{
    fputs("\n#define STEPS PIVOTS", text);
    for (int i = 0; i < region->step_count; i++) {
        const wh_region_step *step = &region->steps[i];
        if (quantizes(region, region->load_count + i))
            fprintf(text, " const float r%d_unclamped = round_with_zero(r%d * r%d, r%d);",
                    region->load_count + i, step->in[0], step->in[1], step->in[2]);
        fprintf(text, " float r%d; {", region->load_count + i);
        for (int j = 0; j < step->arity; j++)
            fprintf(text, " const float %c = r%d;", 'a' + j, step->in[j]);
        fprintf(text, " r%d = %s; }", region->load_count + i, step->op->formula);
    }
    fputs("\n", text);
}

whet_status wh_define_region(char **definitions, const wh_region *region, wh_region_form form,
                             const char *more)
{
    size_t size;
    *definitions = NULL;
    FILE *text = open_memstream(definitions, &size);
    if (text) {
        fprintf(text,
                "#define RANK %d\n#define OPERANDS %d\n#define TOTAL_COUNT %d\n#define WIDTH "
                "%d\n#define UNROLL %d\n#define LOOPED %uu\n",
                region->rank, wh_region_operand_count(region), region->total_count, form.width,
                form.unroll, form.looped);
        print_operands(text, region, form);
        print_produced(text, region);
        if (region->by_row)
            print_row_steps(text, region, form);
        else
            print_steps(text, region);
        fputs(more, text);
        bool written = !ferror(text);
        if (fclose(text) == 0 && written)
            return WHET_OK;
    }
    free(*definitions);
    *definitions = NULL;
    return WH_FAIL(WHET_OUT_OF_MEMORY, "the host ran out of memory for a kernel's source");
}
