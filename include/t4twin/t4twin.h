/* t4twin: low-bit LLM kernels for the Tesla T4, each with a bit-accurate C twin. */
#ifndef T4TWIN_T4TWIN_H
#define T4TWIN_T4TWIN_H

#include "t4twin/array.h"
#include "t4twin/attention.h"
#include "t4twin/attention_backward.h"
#include "t4twin/bench.h"
#include "t4twin/checkpoint.h"
#include "t4twin/dense.h"
#include "t4twin/device.h"
#include "t4twin/emu.h"
#include "t4twin/emu_stats.h"
#include "t4twin/error.h"
#include "t4twin/experts.h"
#include "t4twin/flags.h"
#include "t4twin/head.h"
#include "t4twin/layers.h"
#include "t4twin/matmul.h"
#include "t4twin/model.h"
#include "t4twin/quantize.h"
#include "t4twin/rope.h"
#include "t4twin/train.h"
#include "t4twin/types.h"
#include "t4twin/verify.h"
#include "t4twin/weights.h"

#define T4_VERSION "0.1.0"

/* The version of the library that is linked, spelled as T4_VERSION is. */
T4_API const char *t4_version(void);

#endif
