/*
 * The emitter that writes all the shim's JSON. Each function appends one value to a text: with a
 * `key` as an object's member, and with NULL as an array's element or a whole document. A key is
 * one of our own words, and is not escaped.
 *
 * The emitter has no state: the text's last byte tells whether a comma is due. So a list of members
 * can be written to an empty text, kept, and later spliced into an object by gp_emit_raw().
 */
#pragma once

#include "base/digits.h"
#include "base/text.h"

/*
 * Writes the comma and the key, and makes room for a value of `length` bytes. Returns where the
 * value goes, or NULL if the host has no memory.
 */
static inline char *gp_emit_start(struct gp_text *out, const char *key, size_t length)
{
    if (!gp_text_reserve(out, (key ? strlen(key) : 0) + sizeof ",\"\":" + length))
        return NULL;

    char *at = out->data + out->length;
    unsigned char last = out->length ? at[-1] : '{';
    *at = ',';
    if (!key)
        return at + (last > ' ' && last != '{' && last != '[' && last != ',');
    at += last != '{';
    *at++ = '"';
    at = __builtin_mempcpy(__builtin_mempcpy(at, key, strlen(key)), "\":", 2);
    return at;
}

/* `json` is written as it is: a literal, an opening bracket, or a list of members. */
static inline void gp_emit_raw(struct gp_text *out, const char *key, const char *json)
{
    size_t length = strlen(json);
    char *at = gp_emit_start(out, key, length);
    if (at)
        out->length = (char *)__builtin_mempcpy(at, json, length) - out->data;
}

static inline void gp_emit_object(struct gp_text *out, const char *key)
{
    gp_emit_raw(out, key, "{");
}

static inline void gp_emit_object_end(struct gp_text *out)
{
    gp_text_put(out, "}");
}

static inline void gp_emit_array(struct gp_text *out, const char *key)
{
    gp_emit_raw(out, key, "[");
}

static inline void gp_emit_array_end(struct gp_text *out)
{
    gp_text_put(out, "]");
}

/* The array's next element goes on a line of its own. */
static inline void gp_emit_line_break(struct gp_text *out)
{
    gp_emit_raw(out, NULL, "\n ");
}

static inline void gp_emit_number(struct gp_text *out, const char *key, uint64_t value)
{
    char *at = gp_emit_start(out, key, GP_DIGITS_ROOM);
    if (at)
        out->length = gp_put_decimal(at, value) - out->data;
}

/* A number, or null for GP_UNLIMITED. */
static inline void gp_emit_bound(struct gp_text *out, const char *key, uint64_t value)
{
    if (value == GP_UNLIMITED)
        gp_emit_raw(out, key, "null");
    else
        gp_emit_number(out, key, value);
}

/* Writes nothing if the value is false, which is how every reader takes a missing key. */
static inline void gp_emit_if_true(struct gp_text *out, const char *key, bool value)
{
    if (value)
        gp_emit_raw(out, key, "true");
}

/* As a hexadecimal string, since many JSON readers round a number above 2^53. */
static inline void gp_emit_address(struct gp_text *out, const char *key, uint64_t value)
{
    char *at = gp_emit_start(out, key, GP_DIGITS_ROOM + 2);
    if (!at)
        return;
    *at = '"';
    at = gp_put_hex(at + 1, value);
    *at = '"';
    out->length = at + 1 - out->data;
}

/* A string that needs no escapes: one of our own words. */
static inline void gp_emit_word(struct gp_text *out, const char *key, const char *word)
{
    size_t length = strlen(word);
    char *at = gp_emit_start(out, key, length + 2);
    if (!at)
        return;
    *at = '"';
    at = __builtin_mempcpy(at + 1, word, length);
    *at = '"';
    out->length = at + 1 - out->data;
}

/* Any bytes. */
static inline void gp_emit_string(struct gp_text *out, const char *key, const char *string)
{
    gp_emit_raw(out, key, "");
    gp_text_quoted(out, string);
}
