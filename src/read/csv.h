/* Rows and cells of a CSV file, as a program writes them or as a spreadsheet saves them again. */
#pragma once

#include "read/input.h"
#include "read/token.h"

#define GP_CSV_CELLS 32

struct gp_csv_row {
    struct gp_token line; /* valid until the input is next used */
    bool terminated;
    struct gp_token cells[GP_CSV_CELLS]; /* without blanks and quotes around them */
    size_t count;
};

/* The next line that has more than separators. Leaves `input->line` on it. */
enum gp_status gp_csv_next(struct gp_input *input, struct gp_csv_row *row);
void gp_csv_split(struct gp_csv_row *row, char separator);

/* "1048576", "1,048,576" or "1048576.00". NULL, or what is wrong with it. */
const char *gp_csv_whole(struct gp_token cell, uint64_t *value);
/* "9:05:01.25", perhaps with AM or PM. */
bool gp_csv_time_of_day(struct gp_token cell, uint64_t *ns);
