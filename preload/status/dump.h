/*
 * The process's state as one JSON document. Nothing here calls CUDA or reads the environment, so
 * any thread may ask at any time, with no lock held.
 *
 * dump_file has the latest dump, until a request is refused. From then on it has the latest
 * refusal's, and other dumps go to a second file, with a number in its name.
 */
#pragma once

#include "base/text.h"
#include "device/gpu.h"

/* Once, when the flags are known. */
void gp_dump_prepare(void);

void gp_dump_at_refusal(const struct gp_gpu *gpu);
/* A framework has served the refused request after all, so this replaces that refusal's dump. */
void gp_dump_at_recovery(const struct gp_gpu *gpu);
/* Returns the file that has the last refusal's dump, or NULL. */
const char *gp_dump_at_exit(void);
/* `out` gets the document too. */
void gp_dump_on_request(struct gp_text *out);
/* The document without its chunks and blocks, and only in `out`. */
void gp_dump_figures(struct gp_text *out, bool with_sites);
