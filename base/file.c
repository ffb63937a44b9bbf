#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"

#define MAX_STREAM_BYTES ((size_t)1 << 32)

static t4_status io_failure(const char *verb, const char *path, t4_error *error)
{
    return T4_FAIL(error, T4_ERR_IO, "cannot %s %s: %s", verb, path, strerror(errno));
}

static t4_status read_stream(int descriptor, const char *path, t4_file *file, t4_error *error)
{
    size_t capacity = 0;
    for (uint8_t *bytes = NULL;;) {
        if (file->size == capacity) {
            if (capacity == MAX_STREAM_BYTES)
                return T4_BAD_INPUT(error, "%s is a stream of 4 GiB or more; use a file", path);
            capacity = capacity ? 2 * capacity : 65536;
            bytes = realloc(bytes, capacity);
            if (!bytes)
                return T4_NO_MEMORY(error, path);
            file->bytes = bytes;
        }
        ssize_t got = read(descriptor, bytes + file->size, capacity - file->size);
        if (got == 0)
            return T4_OK;
        if (got < 0 && errno != EINTR)
            return io_failure("read", path, error);
        file->size += got > 0 ? (size_t)got : 0;
    }
}

t4_status t4_file_open(const char *path, t4_file *file, t4_error *error)
{
    *file = (t4_file){0};
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return io_failure("open", path, error);
    struct stat info;
    t4_status status = T4_OK;
    if (fstat(descriptor, &info) == 0 && S_ISREG(info.st_mode) && info.st_size > 0) {
        void *bytes = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
        if (bytes == MAP_FAILED)
            status = io_failure("map", path, error);
        else
            *file = (t4_file){bytes, (size_t)info.st_size, true};
    } else {
        status = read_stream(descriptor, path, file, error);
    }
    close(descriptor);
    if (status != T4_OK)
        t4_file_close(file);
    return status;
}

void t4_file_close(t4_file *file)
{
    if (file->mapped)
        munmap((void *)file->bytes, file->size);
    else
        free((void *)file->bytes);
    *file = (t4_file){0};
}

/* The temporary file lies beside the real one, because rename cannot cross file systems. */
static int open_temporary(const char *path, t4_output *output)
{
    static atomic_uint serial;
    /* Follow a link, so that its target is replaced and the link stays. */
    output->path = realpath(path, NULL);
    if (!output->path)
        output->path = strdup(path);
    if (!output->path)
        return -1;
    const char *slash = strrchr(output->path, '/');
    int folder_length = slash ? (int)(slash - output->path) + 1 : 0;
    size_t size = (size_t)folder_length + 64;
    output->temporary = malloc(size);
    if (!output->temporary)
        return -1;
    int descriptor;
    do {
        snprintf(output->temporary, size, "%.*s.t4-%ld-%u.part", folder_length, output->path,
                 (long)getpid(), serial++);
        descriptor = open(output->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    } while (descriptor < 0 && errno == EEXIST);
    return descriptor;
}

t4_status t4_output_open(const char *path, t4_output *output, t4_error *error)
{
    *output = (t4_output){.descriptor = -1};
    struct stat info;
    bool exists = stat(path, &info) == 0;
    if (exists && !S_ISREG(info.st_mode)) {
        output->path = strdup(path);
        if (output->path)
            output->descriptor = open(path, O_WRONLY | O_CLOEXEC);
    } else {
        output->descriptor = open_temporary(path, output);
        if (exists && output->descriptor >= 0)
            fchmod(output->descriptor, info.st_mode & 0777);
    }
    if (output->descriptor >= 0)
        return T4_OK;
    t4_status status = io_failure("write", path, error);
    free(output->path);
    free(output->temporary);
    *output = (t4_output){.descriptor = -1};
    return status;
}

t4_status t4_output_write(t4_output *output, const void *bytes, size_t size, t4_error *error)
{
    for (size_t done = 0; done < size;) {
        ssize_t put = write(output->descriptor, (const uint8_t *)bytes + done, size - done);
        if (put < 0 && errno != EINTR)
            return io_failure("write", output->path, error);
        done += put > 0 ? (size_t)put : 0;
    }
    return T4_OK;
}

t4_status t4_output_finish(t4_output *output, t4_status status, t4_error *error)
{
    if (close(output->descriptor) != 0 && status == T4_OK)
        status = io_failure("write", output->path, error);
    if (output->temporary) {
        if (status == T4_OK && rename(output->temporary, output->path) != 0)
            status = io_failure("write", output->path, error);
        if (status != T4_OK)
            unlink(output->temporary);
    }
    free(output->path);
    free(output->temporary);
    *output = (t4_output){.descriptor = -1};
    return status;
}

t4_status t4_write_file(const char *path, const void *bytes, size_t size, t4_error *error)
{
    t4_output output;
    T4_TRY(t4_output_open(path, &output, error));
    return t4_output_finish(&output, t4_output_write(&output, bytes, size, error), error);
}
