/* A snapshot that was saved by json.dump(), as the values that its pickle would hold. */
#include "read/pickle.h"

#include "base/array.h"
#include "read/record.h"

static bool convert(struct gp_pickle *pickle, json_t *json, struct gp_pickled *value);

/* The recursion is bounded: jansson refuses to nest more than 2048 deep. */
static bool convert_container(struct gp_pickle *pickle, json_t *json, struct gp_pickled *value)
{
    struct gp_items *items = calloc(1, sizeof *items);
    if (!items || !GP_APPEND(pickle->containers, pickle->container_count, items)) {
        free(items);
        return false;
    }
    *value = (struct gp_pickled){json_is_array(json) ? GP_PICKLED_LIST : GP_PICKLED_DICT,
                                 .items = items};
    items->values =
        calloc(1 + json_array_size(json) + 2 * json_object_size(json), sizeof *items->values);

    bool has_memory = items->values;
    for (size_t i = 0; has_memory && i < json_array_size(json); i++)
        has_memory = convert(pickle, json_array_get(json, i), &items->values[items->count++]);
    for (void *at = json_object_iter(json); has_memory && at;
         at = json_object_iter_next(json, at)) {
        items->values[items->count++] =
            (struct gp_pickled){GP_PICKLED_TEXT, .text = json_object_iter_key(at)};
        has_memory = convert(pickle, json_object_iter_value(at), &items->values[items->count++]);
    }
    return has_memory;
}

static bool convert(struct gp_pickle *pickle, json_t *json, struct gp_pickled *value)
{
    uint64_t number = gp_json_whole(json, GP_UNLIMITED);

    pickle->opcodes++;
    if (json_is_array(json) || json_is_object(json))
        return convert_container(pickle, json, value);
    if (json_is_string(json))
        *value = (struct gp_pickled){GP_PICKLED_TEXT, .text = json_string_value(json)};
    else if (number != GP_UNLIMITED)
        *value = (struct gp_pickled){GP_PICKLED_NUMBER, .number = number};
    return true;
}

enum gp_status gp_pickle_load_json(struct gp_pickle *pickle, struct gp_input *input)
{
    enum gp_status status = GP_OK;

    *pickle = (struct gp_pickle){0};
    gp_input_expect_text(input);
    input->max_record = GP_DOCUMENT_MAX;
    while (status == GP_OK)
        status = gp_input_more(input);
    input->max_record = GP_RECORD_MAX;
    if (status != GP_END)
        return status;

    pickle->json =
        gp_record_load(input, &(struct gp_record){{input->at, input->end - input->at}, 1});
    if (!pickle->json)
        return GP_INVALID;
    return convert(pickle, pickle->json, &pickle->root) ? GP_OK
                                                        : gp_input_fail(input, 1, "out of memory");
}
