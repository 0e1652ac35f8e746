#include "read/token.h"

bool gp_token_decimal(struct gp_token token, uint64_t *value)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < token.length; i++) {
        unsigned digit = token.text[i] - '0';
        if (digit > 9 || __builtin_mul_overflow(sum, 10, &sum) ||
            __builtin_add_overflow(sum, digit, &sum))
            return false;
    }
    if (token.length > 0)
        *value = sum;
    return token.length > 0;
}

bool gp_token_hex(struct gp_token token, uint64_t *value)
{
    if (token.length > 2 && token.text[0] == '0' && (token.text[1] | 0x20) == 'x')
        token = (struct gp_token){token.text + 2, token.length - 2};
    if (token.length == 0 || token.length > 16)
        return false;

    uint64_t sum = 0;
    for (size_t i = 0; i < token.length; i++) {
        int digit = gp_hex_digit(token.text[i]);
        if (digit < 0)
            return false;
        sum = sum << 4 | digit;
    }
    *value = sum;
    return true;
}
