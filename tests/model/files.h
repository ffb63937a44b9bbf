#ifndef T4_TESTS_MODEL_FILES_H
#define T4_TESTS_MODEL_FILES_H

#include "base/file.h"
#include "tests/support/test.h"

/* Writes a file in the test's folder, and returns its path. */
static inline const char *file_with(const char *name, const char *text)
{
    t4_error error;
    ASSERT_OK(t4_write_file(test_scratch(name), text, strlen(text), &error));
    return test_scratch(name);
}

#endif
