/* Which matrix element each lane of a warp holds. Element e of an f16 fragment is half e % 2 of
 * register e / 2; of an s8 fragment, byte e; of an f32 or s32 fragment, register e. */
#ifndef T4_REF_ISA_FRAGMENT_H
#define T4_REF_ISA_FRAGMENT_H

#include <stdbool.h>

typedef struct t4_place {
    int row;
    int column;
} t4_place;

/* m16n8k8's A (16 x 8, 4 elements a lane). */
static inline t4_place t4_m16n8k8_a_place(int lane, int element)
{
    return (t4_place){lane / 4 + 8 * (element / 2), 2 * (lane % 4) + element % 2};
}

/* m16n8k8's B (8 x 8, 2 elements a lane); the row is k. */
static inline t4_place t4_m16n8k8_b_place(int lane, int element)
{
    return (t4_place){2 * (lane % 4) + element, lane / 4};
}

/* m16n8k8's C and D (16 x 8, 4 elements a lane). */
static inline t4_place t4_m16n8k8_c_place(int lane, int element)
{
    return t4_m16n8k8_a_place(lane, element);
}

/* s8 m8n8k16's A (8 x 16, 4 elements a lane). */
static inline t4_place t4_m8n8k16_a_place(int lane, int element)
{
    return (t4_place){lane / 4, 4 * (lane % 4) + element};
}

/* s8 m8n8k16's B (16 x 8, 4 elements a lane); the row is k. */
static inline t4_place t4_m8n8k16_b_place(int lane, int element)
{
    return (t4_place){4 * (lane % 4) + element, lane / 4};
}

/* m8n8k16's C and D (8 x 8, 2 elements a lane). */
static inline t4_place t4_m8n8k16_c_place(int lane, int element)
{
    return (t4_place){lane / 4, 2 * (lane % 4) + element};
}

/* ldmatrix loads 8 x 8 matrices of 16-bit units, matrix i into register i. This is the unit that
 * a lane receives in one half of that register; a row is 16 adjacent bytes of shared memory. */
static inline t4_place t4_ldmatrix_place(int lane, int half, bool transposed)
{
    int group = lane / 4, within = 2 * (lane % 4) + half;
    return transposed ? (t4_place){within, group} : (t4_place){group, within};
}

/* The lane that gives ldmatrix the address of a row. */
static inline int t4_ldmatrix_address_lane(int matrix, int row)
{
    return 8 * matrix + row;
}

#endif
