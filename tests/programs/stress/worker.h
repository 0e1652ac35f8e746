/* What the threads (worker.c) share with the main one (stress.c), which runs them in epochs. */
#pragma once

#include "stress.h"

#include <pthread.h>
#include <stdatomic.h>

#define STREAMS  2 /* of each thread */
#define SEGMENTS 2 /* likewise */
#define SLOTS    128
#define CONTEXTS 4 /* the primary ones first */

struct worker {
    pthread_t thread;
    unsigned seed, turn;
    int device;
    CUcontext context;
    bool forks, makes_a_context; /* in this epoch */
    CUstream streams[STREAMS];
    struct segment {
        struct block block;
        CUstream stream; /* NULL if there is no block */
    } segments[SEGMENTS];
};

extern struct run {
    struct block *_Atomic slots[SLOTS]; /* through which threads pass blocks to each other */
    CUcontext contexts[CONTEXTS];
    int devices;
    unsigned long operations_each;
    const char *(*make_fail)(unsigned nth, CUresult, bool of_releases); /* NULL without faults */
    bool leaks;
    atomic_ulong served, refused, faults, shared;
} run;

void create_context(CUcontext *context, int device);
/* A thread's function, which takes its struct worker. */
void *work(void *worker);
