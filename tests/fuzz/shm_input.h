/* What the shared-memory fuzz targets share: their entry point, and a reader of its input. */
#pragma once

#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

struct input {
    const uint8_t *at;
    size_t left;
};

/* A little-endian number of `width` bytes; zeroes once the input has run out. */
static inline uint64_t input_take(struct input *input, size_t width)
{
    uint64_t number = 0;

    for (size_t i = 0; i < width && input->left > 0; i++, input->left--)
        number |= (uint64_t)*input->at++ << 8 * i;
    return number;
}
