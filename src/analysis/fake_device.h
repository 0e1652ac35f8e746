/*
 * A fake device: it hands out addresses up to a capacity, with no memory behind them. Given a
 * script of a real driver's answers, it repeats those instead, and records the first call that does
 * not match them.
 */
#pragma once

#include "base/message.h"
#include "base/slab.h"
#include "pool/device.h"
#include "pool/ledger.h"

#include <sys/queue.h>

struct gp_fake_device {
    struct gp_device device;
    uint64_t capacity, used;
    const struct gp_ledger *ledger; /* whose direct blocks take room too; may be NULL */
    uint64_t next_addr;

    bool scripted;
    STAILQ_HEAD(, gp_answer) script;
    struct gp_slab answers;
    bool ran_out;           /* a call came after the script's last answer */
    uint64_t mismatch_line; /* of the answer that did not match the call, or 0 */
    struct gp_error mismatch;
};

void gp_fake_device_init(struct gp_fake_device *fake, uint64_t capacity);
void gp_fake_device_destroy(struct gp_fake_device *fake);
uint64_t gp_fake_device_room(const struct gp_fake_device *fake);
/* Appends an event for which gp_op_is_answer(). False: no host memory. */
bool gp_fake_device_script(struct gp_fake_device *fake, const struct gp_event *event,
                           uint64_t line);
/* The line of the first scripted answer that no call has used, or 0. */
uint64_t gp_fake_device_first_unused_line(const struct gp_fake_device *fake);
