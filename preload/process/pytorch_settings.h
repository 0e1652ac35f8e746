/*
 * --compact under PyTorch: settings with which its native allocator never splits a large segment,
 * and frees its idle ones at each miss. docs/compact.md gives them. They are passed by PyTorch's
 * own functions, since the environment would take them to child processes of other releases.
 *
 * They apply from before the first segment, or never, and are never lifted. When it runs out of
 * memory, PyTorch takes any free block above max_split_size_mb for a whole segment. Had that
 * segment been split under other settings, it would be freed with live tensors in it.
 *
 * Call all of these with no lock held. Those that call PyTorch may throw, as the job's call would.
 */
#pragma once

#include "base/base.h"
#include "driver/abi.h"

/* PyTorch is about to initialise its allocator, and the job has asked for --compact. `spill` is
 * spill_mb. */
void gp_pytorch_settings_apply(uint64_t spill);

/*
 * The job is setting `settings` itself, by `function`. True if this has done so instead, with ours
 * added. If not, the caller forwards the call, and then reports it to gp_pytorch_settings_note().
 */
bool gp_pytorch_settings_replace(const void *function, const char *settings);
void gp_pytorch_settings_note(const char *settings);

/* The device's free memory is being asked for, which is how a release before 2.10 sets a fraction.
 */
void gp_pytorch_settings_note_query(int device);
/* From the hook of a tensor that made the cache grow, which runs outside CUDA's runtime. */
void gp_pytorch_settings_follow_growth(int device);

/* Whether the environment asks for expandable segments. This one may be called under a lock. */
bool gp_pytorch_asks_to_expand(void);

/* PyTorch's current stream on the device. False if it cannot be known. */
bool gp_pytorch_current_stream(int device, CUstream *stream);
