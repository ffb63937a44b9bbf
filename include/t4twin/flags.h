/* What an operation reports about values outside its range. A launch cannot return an error, so
 * it ORs these bits into a word of device memory. */
#ifndef T4TWIN_FLAGS_H
#define T4TWIN_FLAGS_H

enum {
    T4_FLAG_NOT_FINITE = 1,       /* an output is Inf or NaN */
    T4_FLAG_OUTPUT_UNDERFLOW = 2, /* an output that was not zero in f32 is zero in its own type */
    T4_FLAG_INPUT_UNDERFLOW =
        4, /* an activation lost bits: it is too far below its row's largest */
    T4_FLAG_WEIGHT_UNDERFLOW = 8, /* so did a weight */
    T4_FLAG_SKIPPED = 16,         /* an optimiser step was skipped, and its state is unchanged */
    T4_FLAG_BAD_LENGTH = 32,      /* a token had no place in the KV cache, and was dropped */
    T4_FLAG_BAD_CHOICE = 64,      /* a token chose an expert that there is not, and got zeros */
};

#endif
