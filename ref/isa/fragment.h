/* Which matrix element each lane of a warp holds. Element e of an f16 fragment is half e % 2 of
 * register e / 2; of an f32 fragment, register e. */
#ifndef T4_REF_ISA_FRAGMENT_H
#define T4_REF_ISA_FRAGMENT_H

typedef struct t4_place {
    int row;
    int column;
} t4_place;

/* m16n8k8's A (16 x 8, 4 elements a lane). C and D lie the same way. */
static inline t4_place t4_m16n8k8_a_place(int lane, int element)
{
    return (t4_place){lane / 4 + 8 * (element / 2), 2 * (lane % 4) + element % 2};
}

/* m16n8k8's B (8 x 8, 2 elements a lane); the row is k. */
static inline t4_place t4_m16n8k8_b_place(int lane, int element)
{
    return (t4_place){2 * (lane % 4) + element, lane / 4};
}

#endif
