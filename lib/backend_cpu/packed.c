/* Constant weights in a kernel's own format, shared by every kernel that wants the same. */
#include "backend_cpu/kernels.h"

whet_status wh_packed_acquire(wh_cpu *cpu, const whet_value *weight, uint64_t format, size_t size,
                              wh_packed **out, bool *empty)
{
    wh_packed *packed = cpu->packed;
    while (packed && (packed->identity != weight->identity || packed->format != format))
        packed = packed->next;
    *empty = !packed;
    if (packed) {
        packed->references++;
        *out = packed;
        return WHET_OK;
    }
    WH_NEW(packed, 1);
    *packed = (wh_packed){cpu->packed, weight->identity, format, .references = 1, .size = size};
    cpu->packed = packed;
    *out = packed;
    return cpu->host->allocate(cpu->host->device, size, &packed->data);
}

void wh_packed_release(wh_cpu *cpu, wh_packed *packed)
{
    if (!packed || --packed->references > 0)
        return;
    wh_packed **link = &cpu->packed;
    while (*link != packed)
        link = &(*link)->next;
    *link = packed->next;
    cpu->host->release(cpu->host->device, packed->data, packed->size);
    free(packed);
}
