/* A thread with a cancel pending makes each kind of call, which must leave no lock held. */
#include "racer.h"

static CUresult (*call)(struct racer *racer);

static CUresult call_with_a_cancel_pending(struct racer *racer)
{
    pthread_cancel(pthread_self());
    CUresult result = call(racer);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
    return result;
}

static struct racer run_cancelled(struct racer racer, CUresult expected)
{
    call = racer.call;
    racer.call = call_with_a_cancel_pending;
    EQUAL(run(&racer), expected);
    return racer;
}

static void expect_no_cancellation_point(const char *settings)
{
    struct gate gate;

    begin(settings);
    CUstream stream = create_stream();
    CUdeviceptr block = run_cancelled((struct racer){call_alloc, .size = MIB}, 0).addr;
    stall_briefly(stream, &gate);
    run_cancelled((struct racer){call_free, .addr = block}, 0);
    run_cancelled((struct racer){call_alloc_async, .size = MIB}, 0);
    run_cancelled((struct racer){call_alloc_pitched, .size = MIB}, 0);
    run_cancelled((struct racer){call_alloc, .size = SIZE_MAX}, CUDA_ERROR_OUT_OF_MEMORY);
    run_cancelled((struct racer){.call = call_reset}, 0);
    OK(run(&(struct racer){call_alloc, use_primary(0), .size = MIB}));
    run_cancelled((struct racer){call_destroy, use_new_context(0)}, 0);
}

CASE(a_cancel_does_not_interrupt_a_plain_pool)
{
    expect_no_cancellation_point("FLAGS_dump_file=dump.json FLAGS_alloc_fill_value=1");
}

CASE(a_cancel_does_not_interrupt_a_stitched_pool)
{
    expect_no_cancellation_point("FLAGS_use_virtual_memory_auto_growth=1 FLAGS_max_idle_mb=0 "
                                 "FLAGS_serve_stream_ordered=1 FLAGS_free_mode=ordered");
}

CASE(a_cancel_does_not_interrupt_an_export)
{
    begin("FLAGS_auto_growth_chunk_size_in_mb=8");
    run_cancelled((struct racer){call_export, .addr = alloc(MIB)}, 0);
    OK(run(&(struct racer){call_alloc, .size = MIB}));
}

/* The shim's hooks of PyTorch's calls. A `device` of 1 is CUDA's first. */
void report_tensor(CUdeviceptr addr, int64_t size, size_t allocated, size_t reserved,
                   int16_t device) __asm__("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");
void report_refusal(int64_t size, size_t allocated, size_t reserved,
                    int16_t device) __asm__("_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE");

static CUresult call_report_tensors(struct racer *racer)
{
    OK(cuMemAlloc(&racer->addr, MIB));
    report_refusal(MIB, 0, 0, 1);
    for (int i = 0; i < 5000; i++) /* enough to fill the trace's buffer */
        report_tensor(racer->addr, i % 2 ? -512 : 512, 0, 0, 1);
    return CUDA_SUCCESS;
}

CASE(a_cancel_does_not_interrupt_the_report_of_a_tensor)
{
    begin("FLAGS_track_tensors=1 FLAGS_dump_file=dump.json");
    run_cancelled((struct racer){call_report_tensors}, 0);
    OK(run(&(struct racer){call_alloc, .size = MIB}));
}
