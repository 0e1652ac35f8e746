/* One flag's value, between the text that people type and its field in `struct gp_flags`. */
#pragma once

#include "flags/flags.h"
#include "flags/units.h"

/* Spaces, a CR and matching quotes around `text` are ignored. On failure `flags` is unchanged. */
bool gp_value_parse(struct gp_flags *flags, const struct gp_flag *flag, const char *text);
/* In words, what gp_value_parse() takes. */
void gp_value_describe(struct gp_text *out, const struct gp_flag *flag);
/* As gp_value_parse() takes it. */
void gp_value_print(struct gp_text *out, const struct gp_flags *flags, const struct gp_flag *flag);
void gp_value_print_json(struct gp_text *out, const struct gp_flags *flags,
                         const struct gp_flag *flag);

void gp_value_copy(struct gp_flags *to, const struct gp_flags *from, const struct gp_flag *flag);
bool gp_value_equal(const struct gp_flags *a, const struct gp_flags *b, const struct gp_flag *flag);

/* limit.c. Parsing changes `text`. `put_word` prints whatever is not a plain number. */
bool gp_limits_parse(struct gp_limit limits[static GP_MAX_DEVICES], char *text);
void gp_limits_print(struct gp_text *out, const struct gp_limit limits[static GP_MAX_DEVICES],
                     void (*put_word)(struct gp_text *, const char *));
