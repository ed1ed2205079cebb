/* Notices when the process is a child of one that had opened a device. */
#include "core/os/process.h"
#include "runtime/device.h"

static _Atomic long owner;

bool wh_is_forked(void)
{
    long claimed = atomic_load(&owner);
    return claimed != 0 && claimed != wh_process_id();
}

whet_status wh_refuse_if_forked(void)
{
    return wh_is_forked() ? WH_FAIL(WHET_UNSUPPORTED,
                                    "this process was forked after a device had been opened, and "
                                    "neither CUDA nor the CPU's thread pool survives that; fork "
                                    "first, or call exec, or use threads")
                          : WHET_OK;
}

whet_status wh_claim_process(void)
{
    atomic_compare_exchange_strong(&owner, &(long){0}, wh_process_id());
    return wh_refuse_if_forked();
}
