#include "process/fault_injection.h"

#include "base/map.h"

/* It depends on nothing but the flags and the request's number, so a run can be repeated. */
static bool starts_failures(uint64_t number)
{
    uint64_t draw = gp_hash(gp_hash(gp_shim_flags->fail_seed + 1) + number) >> 11;
    return number == (uint64_t)gp_shim_flags->fail_nth ||
           (double)draw * 0x1p-53 < gp_shim_flags->fail_probability;
}

bool gp_fault_draw(void)
{
    static atomic_uint_fast64_t requests;

    uint64_t number = ++requests;
    for (int64_t back = 0; back < gp_shim_flags->fail_count && number > 0; back++, number--)
        if (starts_failures(number))
            return true;
    return false;
}
