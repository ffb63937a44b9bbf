/* Reads rows of hexadecimal words, as kat/isa holds them. `#` starts a comment. */
#ifndef T4_TESTS_ISA_ANSWERS_H
#define T4_TESTS_ISA_ANSWERS_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

typedef struct answers {
    const char *path;
    FILE *file;
    int line;
} answers;

/* The path of kat/isa/NAME.txt, once its format version has been checked. */
const char *answers_path(const char *name);

answers answers_open(const char *path);

/* Reads a row of exactly `count` words. At the end it closes the file and returns false. */
bool answers_next(answers *rows, uint32_t *words, int count);

#endif
