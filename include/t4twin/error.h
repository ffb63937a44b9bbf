/* How every t4twin function reports failure. The library never prints or exits. */
#ifndef T4TWIN_ERROR_H
#define T4TWIN_ERROR_H

#ifdef __cplusplus
#define T4_API extern "C" __attribute__((visibility("default")))
#else
#define T4_API __attribute__((visibility("default")))
#endif

typedef enum t4_status {
    T4_OK = 0,
    T4_ERR_INPUT,    /* a bad argument, or a malformed or unsupported file */
    T4_ERR_IO,       /* a file could not be read or written */
    T4_ERR_MEMORY,   /* host or device memory ran out */
    T4_ERR_DEVICE,   /* no GPU, or its driver refused a call */
    T4_ERR_FAULT,    /* a kernel faulted */
    T4_ERR_MISMATCH, /* a kernel's bits differ from its twin's or from a known answer */
} t4_status;

/* Filled in when a call fails; a caller that needs only the status may pass NULL. The message
 * names the cause and may span lines. Other control characters and invalid UTF-8 are escaped. */
typedef struct t4_error {
    t4_status status;
    char message[2048];
} t4_error;

#endif
