/* A request waits with no lock held for its context to be idle, before it releases idle chunks. */
#include "racer.h"

#define ORDERED "FLAGS_free_mode=ordered" /* under which that wait may last a second */

static void leave_idle_and_stall(size_t size, CUstream stream, struct gate *gate)
{
    OK(cuMemFree(alloc(size)));
    OK(cuCtxSynchronize());
    stall_until_opened(stream, gate);
}

CASE(two_misses_at_once_keep_within_the_bound)
{
    struct racer first = {call_alloc, .size = 150 * MIB}, second = {call_alloc, .size = 100 * MIB};
    struct gate gate;

    begin(ORDERED);
    CUstream stream = create_stream();
    leave_idle_and_stall(200 * MIB, stream, &gate);
    expect_blocked(&first);
    expect_blocked(&second);
    open_gate(stream, &gate);
    OK(finish(&first));
    OK(finish(&second));
    EQUAL(stats(0).peak_reserved, 250 * MIB);
}

CASE(after_one_miss_has_waited_in_vain_the_next_does_not_wait)
{
    struct racer next = {call_alloc, .size = MIB};
    struct gate gate;

    begin(ORDERED);
    CUstream stream = create_stream();
    leave_idle_and_stall(200 * MIB, stream, &gate);
    alloc(100 * MIB);
    unsigned long queries = simgpu_calls("cuEventQuery");
    OK(run(&next));
    CHECK(simgpu_calls("cuEventQuery") - queries < 10);
    open_gate(stream, &gate);
}
