/* Enters the device's answers in the ledger and the trace, for chunks and pages alike. */
#pragma once

#include "pool/types.h"

/* The caller has reserved `size` in the budget. */
void gp_account_obtained(struct gp_pool *pool, uint64_t addr, uint64_t size);
/* Also releases `size` from the budget. */
void gp_account_released(struct gp_pool *pool, uint64_t addr, uint64_t size);
/* Asks the device how many bytes it has free. */
uint64_t gp_account_available(struct gp_pool *pool);
