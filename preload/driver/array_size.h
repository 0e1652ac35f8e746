/* The driver does not say how much memory a CUDA array takes, so we work it out. */
#pragma once

#include "base/base.h"
#include "driver/abi.h"

/* In bytes, without the padding of its tiles. */
uint64_t gp_array_size(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels);
