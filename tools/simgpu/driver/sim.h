/*
 * simgpu's driver: a libcuda.so.1 that keeps the real one's rules, with host memory for a card and
 * threads for streams. It is for logic, never for timing.
 *
 * One lock guards everything. Each entry point takes it with SIM_ENTER, and waits let go of it.
 * Contexts, streams and events are never freed, so a stale handle is an error, not a crash.
 */
#pragma once

/* Declares every ABI under its own symbol name, old and per-thread forms too. */
#define __CUDA_API_VERSION_INTERNAL /* NOLINT(bugprone-reserved-identifier) */
#include <cuda.h>

#if CUDA_VERSION < 11070
#define CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED 124
typedef int CUmemRangeHandleType;
CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr dptr, size_t size,
                                       CUmemRangeHandleType handleType, unsigned long long flags);
#endif
#if CUDA_VERSION < 12010
CUresult cuCtxSetFlags(unsigned flags);
#endif
#if CUDA_VERSION < 12000
#define CU_POINTER_ATTRIBUTE_MAPPING_SIZE      18
#define CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR 19
#define CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID   20
typedef int CUdriverProcAddressQueryResult;
CUresult cuGetProcAddress_v2(const char *symbol, void **pfn, int cudaVersion, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *symbolStatus);
CUresult cuCtxGetId(CUcontext ctx, unsigned long long *ctxId);
#endif
#if CUDA_VERSION < 12050
typedef struct CUctxCreateParams_st CUctxCreateParams;
CUresult cuCtxCreate_v4(CUcontext *pctx, CUctxCreateParams *params, unsigned flags, CUdevice dev);
CUresult cuCtxRecordEvent(CUcontext hCtx, CUevent hEvent);
CUresult cuCtxWaitEvent(CUcontext hCtx, CUevent hEvent);
#endif
#if CUDA_VERSION < 13000
CUresult cuMemGetDefaultMemPool(CUmemoryPool *pool_out, CUmemLocation *location,
                                CUmemAllocationType type);
__typeof__(cuMemGetDefaultMemPool) cuMemGetMemPool;
CUresult cuMemSetMemPool(CUmemLocation *location, CUmemAllocationType type, CUmemoryPool pool);
#endif

#include "../simgpu.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#define SIM_MAX_DEVICES 16
#define SIM_MIB         (UINT64_C(1) << 20)
#define SIM_GRANULARITY (2 * SIM_MIB)
#define SIM_POOL_STEP   (32 * SIM_MIB)
#define SIM_UUID_FORMAT "GPU-51000000-0000-0000-0000-%012x" /* of a card's index */
#define SIM_FIRST_BUS   1                                   /* each card has a PCI bus of its own */

static inline uint64_t sim_round_up(uint64_t size, uint64_t unit)
{
    return (size + unit - 1) / unit * unit;
}

/* core.c */
extern struct sim_config {
    int cards;                    /* in the machine, as NVML numbers them */
    int devices;                  /* that CUDA sees; 0 before cuInit */
    int card_of[SIM_MAX_DEVICES]; /* by device */
    uint64_t capacity;            /* of each */
    uint64_t context;             /* what a context takes of it */
    bool has_descriptors;         /* cuMemCreate memory can be exported */
    uint64_t host_capacity;       /* of the host pages that one process can have */
    bool has_numa;                /* HOST_NUMA pages can be had */
} sim_config;

void sim_lock(void);
void sim_unlock(void);
/* Sleeps until some thread calls sim_broadcast_change(). */
void sim_wait_for_change(void);
void sim_broadcast_change(void);
void sim_say(const char *message);
/* Zeroed. A simulator that is out of host memory cannot go on, so this aborts. */
void *sim_new(size_t size);
CUcontext sim_current(void);
CUresult sim_push(CUcontext context);
void sim_pop(void);
/* Applies access grants to a set of devices. */
CUresult sim_grant(uint32_t *access, const CUmemAccessDesc *grants, size_t count);

/* entry.c */
enum sim_needs {
    SIM_DRIVER = 0,
    SIM_CONTEXT = 1 << 0, /* a live current context */
    SIM_UNSAFE = 1 << 1,  /* forbidden by a capture that is not relaxed */
};

struct sim_call {
    const char *symbol;
    CUresult result;
};

struct sim_call sim_enter(const char *symbol, unsigned needs);
void sim_leave(const struct sim_call *call);
#define SIM_ENTER(needs)                                                                           \
    __attribute__((cleanup(sim_leave))) const struct sim_call entered =                            \
        sim_enter(__func__, needs);                                                                \
    if (entered.result != CUDA_SUCCESS)                                                            \
    return entered.result

int sim_driver_version(void);

/* testing.c */
/* The next SIM_ENTER counts as a call of `symbol`, which forwards to it. */
void sim_called_as(const char *symbol);
/* Counts the call, and returns the error that a test has asked for, if any. */
CUresult sim_note_call(const char *symbol);
/* Without the lock. */
void sim_run_hook(const char *symbol, unsigned when);

static inline bool sim_is_device(CUdevice device)
{
    return device >= 0 && device < sim_config.devices;
}

/* Each device has two locality domains. A location in one has the device in its first byte. */
#define SIM_LOCALITY_DOMAIN ((CUmemLocationType)6)
#define SIM_DOMAINS         2

static inline CUdevice sim_device_at(const CUmemLocation *location)
{
    return location->type == SIM_LOCALITY_DOMAIN ? location->id & 0xff : location->id;
}

/* CU_MEM_LOCATION_TYPE_HOST_NUMA, which headers before 12.2 lack. */
#define SIM_ON_NUMA_NODE 3

static inline bool sim_is_host(const CUmemLocation *location)
{
    return location->type != CU_MEM_LOCATION_TYPE_DEVICE && location->type != SIM_LOCALITY_DOMAIN;
}

/* visible.c: sets sim_config's devices, and returns cuInit's result. */
CUresult sim_choose_devices(void);

/* shared_pages.c: who holds the cuMemCreate memory that has been exported. */
struct sim_shared_page {
    char magic[8];
    int window, creator; /* its System V id, and the process that made it */
    int card;
    uint64_t offset, size, charge;
    CUmemAllocationProp properties;
};

void sim_pages_locate(const char *card);
/* In a forked child, which must not keep its parent's locks. */
void sim_pages_abandon(void);
/* Gives the page a row, as one that is in this process's usage until sim_pages_disown(). */
bool sim_pages_add(struct sim_shared_page page, uint64_t *row);
void sim_pages_disown(uint64_t row);
/* A new descriptor that holds the page, or -1. */
int sim_pages_hold(uint64_t row);
bool sim_pages_is_held(uint64_t row);
/* False if `fd` is not from sim_pages_hold(), in any process. */
bool sim_pages_read(int fd, struct sim_shared_page *page);
/* The bytes of a card that are still held, but are in no process's usage. */
uint64_t sim_pages_orphaned(int index);

/* card.c: each card's capacity, which processes can share. */
bool sim_card_open(const char *path);
uint64_t sim_card_free_by_index(int index);
uint64_t sim_card_free(CUdevice device);
bool sim_card_take(CUdevice device, uint64_t bytes);
void sim_card_give(CUdevice device, uint64_t bytes);

/* context.c */
struct CUctx_st {
    struct CUctx_st *next;
    CUdevice device;
    bool alive, primary;
    unsigned references, flags;
    unsigned long long id;
    uint64_t charge; /* to the card */
    uint32_t peers;  /* devices that it may access */
    CUstream legacy;
    CUstream context_wait; /* what later work on every stream waits for; see cuCtxWaitEvent */
};

/* heap.c: the address space. */
enum sim_kind {
    SIM_PLAIN,
    SIM_MANAGED,
    SIM_ASYNC,
    SIM_ARRAY,    /* its address is its handle */
    SIM_PHYSICAL, /* cuMemCreate's; it has no address that the job knows */
    SIM_MAPPING,
    SIM_IMPORT,
    SIM_HOST,
    SIM_GRAPH, /* all the addresses of one graph's nodes */
};

struct sim_range {
    uint64_t addr, size;
    uint64_t charge; /* to the card */
    struct sim_range *prev, *next;
    enum sim_kind kind;
    CUcontext context; /* that it dies with, or NULL */
    CUdevice device;
    unsigned long long id;
    unsigned references; /* import: opens; physical: handles and mappings */
    unsigned handles;    /* physical */
    bool free_pending;   /* its free is queued, or waiting */
    bool sync_memops;
    bool rdma_capable;          /* physical */
    uint32_t access;            /* mapping: by device */
    struct sim_range *physical; /* mapping */
    CUmemoryPool pool;          /* async */
    CUipcMemHandle handle;      /* import */

    /* Of physical memory. */
    CUmemAllocationProp properties;
    bool is_exported;
    uint64_t row;                   /* if exported: in shared_pages.c's table */
    void *hold;                     /* if imported: a mapping of its descriptor */
    STAILQ_ENTRY(sim_range) orphan; /* if released here, and held elsewhere */

    /* Of an async block whose free is queued. */
    CUstream freed_on;
    LIST_ENTRY(sim_range) queued_free;
    bool reused;
};

extern struct sim_window {
    int id; /* of the System V segment, through which other processes import */
    uint64_t start, size;
} sim_window;

bool sim_heap_open(void);
/* Device memory that is not charged to the card; NULL if there is none. */
struct sim_range *sim_heap_place(enum sim_kind kind, CUdevice device, uint64_t size);
/* Records memory that lies elsewhere. */
struct sim_range *sim_heap_adopt(enum sim_kind kind, uint64_t addr, uint64_t size);
void sim_heap_give(struct sim_range *range);
void sim_heap_clear(CUcontext context);
struct sim_range *sim_heap_overlapping(uint64_t addr, uint64_t size);
/* What the job can reach at `addr`, or NULL. */
struct sim_range *sim_heap_around(uint64_t addr);
struct sim_range *sim_heap_all(void);
/* Maps a part of a process's window, which then outlives that process. 0 if there is none. */
uint64_t sim_heap_attach(int window, uint64_t offset, uint64_t size);
/* Maps the same pages again, at `place` or if that is 0 anywhere. Returns where, or 0. */
uint64_t sim_heap_alias(uint64_t addr, uint64_t size, uint64_t place);

#define SIM_EXPORT_SLOTS (SIM_GRANULARITY / sizeof(atomic_ullong))
/* Stores the range's id in a slot at the window's start; SIM_EXPORT_SLOTS if none is free. */
size_t sim_heap_export(const struct sim_range *range);

static inline atomic_ullong *sim_exported_ids(uint64_t window_start)
{
    return (atomic_ullong *)window_start;
}

/* pool.c: returns a stream-ordered block to its pool. */
void sim_pool_give(struct sim_range *range);
/* Makes the pools give up what they keep: down to their thresholds, or all of it. */
void sim_pools_release(bool all);
/* sim_heap_place(), but charged to the card. If that is full, the pools give up what they keep. */
struct sim_range *sim_heap_take(enum sim_kind kind, CUdevice device, uint64_t size);
/* memory.c: frees a range once its context is idle. */
CUresult sim_free_after_wait(struct sim_range *range);

/* queue.c: work, and the threads that run it. */
struct sim_mark {
    CUstream stream;
    uint64_t position; /* reached when the stream has completed this many items */
};

struct sim_work {
    struct sim_work *next;
    void (*run)(const struct sim_work *work); /* without the lock; may be NULL */
    struct sim_mark after;
    void *to;
    const void *from;
    size_t size;
    uint32_t value;
    void (*function)(void *data);
    void *owned; /* freed with the work */
};

struct CUgraph_st {
    struct sim_work *work;
    size_t count;
    struct sim_graph_memory *memory; /* NULL if it has no memory nodes */
};

struct sim_capture {
    CUgraph graph;
    cuuint64_t id;
    CUstreamCaptureMode mode;
    pthread_t thread;
    bool invalidated, is_jobs_graph;
};

struct CUstream_st {
    struct CUstream_st *next;
    CUcontext context;
    bool blocking, destroyed, has_worker;
    struct sim_work *first, *last;
    uint64_t queued, done;
    struct sim_capture *capture;
};

CUstream sim_stream_new(CUcontext context, bool blocking);
/* Finds the stream that a handle means, default streams too. */
CUresult sim_stream_find(CUstream handle, CUstream *stream);
CUstream sim_streams(void);
void sim_stream_retire(CUstream stream);
CUgraph sim_graph_new(void);
void sim_graph_delete(CUgraph graph);
void sim_capture_drop(CUstream stream);
/* Queues a copy of `work`, or captures it. */
CUresult sim_submit(CUstream stream, struct sim_work work);
void sim_wait(struct sim_mark mark);
/* Waits for what is queued now on each of the context's streams. */
void sim_wait_context(CUcontext context);

static inline struct sim_mark sim_tail(CUstream stream)
{
    return (struct sim_mark){stream, stream->queued};
}

static inline bool sim_reached(struct sim_mark mark)
{
    return !mark.stream || mark.stream->done >= mark.position;
}

/* graph_memory.c */
struct CUgraphNode_st {
    struct CUgraphNode_st *next;
    uint64_t addr, size; /* a free node has no size */
    CUdevice device;
    bool is_temporary; /* its own graph frees it */
    bool is_allocated; /* launched, and not freed since */
};

CUgraphNode sim_graph_nodes(CUgraph graph);
CUresult sim_graph_add_alloc(CUgraph graph, CUdevice device, uint64_t size, CUgraphNode *node);
CUresult sim_graph_add_free(CUgraph graph, uint64_t addr, CUgraphNode *node);
/* Frees a block that a launch has left, behind the work on `stream` unless that is NULL. */
CUresult sim_graph_free(uint64_t addr, CUstream stream);
/* `memory` may be NULL in these four. The third is false if the card has no room. */
struct sim_graph_memory *sim_graph_memory_share(struct sim_graph_memory *memory);
void sim_graph_memory_release(struct sim_graph_memory *memory);
bool sim_graph_memory_map(const struct sim_graph_memory *memory, CUstream stream);
void sim_graph_memory_launched(struct sim_graph_memory *memory, CUstream stream);
void sim_graph_memory_trim(CUdevice device);
uint64_t sim_graph_memory_reserved(CUdevice device, bool at_peak);

/* capture_rules.c */
extern _Thread_local CUstreamCaptureMode sim_capture_mode;
/* Whether this thread may make an unsafe call; if not, the captures in its way are invalidated. */
CUresult sim_capture_check(void);
/* Invalidates any capture on `stream`, or with NULL, on each of the context's. */
CUresult sim_capture_break(CUcontext context, CUstream stream);
