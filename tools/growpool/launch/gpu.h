/* The little of CUDA that the CLI calls, found at run time, so that it builds and runs without. */
#pragma once

#include "cli/cli.h"

struct cli_driver {
    void *library;
    int version; /* 13000 for CUDA 13.0 */
    int devices;
};

/* Opens and initialises libcuda, from `folder` unless that is NULL. */
enum gp_status cli_driver_open(struct cli_driver *driver, const char *folder,
                               struct gp_error *error);
#define CLI_DEVICE_NAME_MAX 256
void cli_device_name(const struct cli_driver *driver, int device,
                     char name[static CLI_DEVICE_NAME_MAX]);
uint64_t cli_device_memory(const struct cli_driver *driver, int device);
/* A CUdevice_attribute. */
int cli_device_attribute(const struct cli_driver *driver, int device, int attribute);

/* Both return a CUDA error code. */
struct cli_allocator {
    int (*allocate)(void **memory, size_t size);
    int (*release)(void *memory);
    const char *name;
};

/* cudaMalloc on device 0; or where no runtime is installed, the driver call that it would make. */
struct cli_allocator cli_allocator_open(const struct cli_driver *driver);

struct cli_card_memory {
    uint64_t total, used; /* GP_UNLIMITED if NVML will not say */
};

/* NVML's figures for the card with that UUID, as nvidia-smi shows them. This starts no CUDA. */
struct cli_card_memory cli_card_memory(const char *uuid);
