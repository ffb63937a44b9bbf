/* dgemm's second stage scales each element to an integer and cuts it into planes. A thread takes
 * one chunk of one line, so a warp writes adjacent bytes of each plane. */
#include "cuda/dense/dgemm.cuh"

#define SPLIT_KERNEL KERNEL(T4_STREAM_THREADS, T4_SPLIT_BLOCKS_PER_SM)

constexpr u32 CHUNK = T4_OZAKI_CHUNK;

/* One chunk's integers, each value * 256^zero_bytes, and where its pieces go. */
template <u32 Bytes>
struct Chunk {
    s64 values[CHUNK];
    u32 zero_bytes[CHUNK];
    u64 first_plane, plane_bytes;

    DEVICE void put(u32 plane, const Words<Bytes / 4> &pieces) const
    {
        store(first_plane + plane * plane_bytes, pieces);
    }
};

/* Only exact has integers beyond 2^62, and only slices ask for whole zero bytes to be set apart. */
template <bool Wide>
static DEVICE void scale_element(u64 bits, int scale, s64 &value, u32 &zero_bytes)
{
    Magnitude x = magnitude_of(bits);
    int up = x.exponent - scale;
    zero_bytes = Wide && up > 0 ? up / 8 : 0;
    u64 magnitude = up < 0 ? shift_to_nearest_even(x.significand, -up)
                           : x.significand << (Wide ? up % 8 : smaller(up, 63));
    value = bits & F64_SIGN ? -magnitude : magnitude;
}

template <u32 Bytes, bool Wide, class Cut>
static DEVICE void for_each_chunk(const t4_ozaki_split_params &p, u32 planes, Cut cut)
{
    u64 items = (u64)p.panels * p.chunks * T4_OZAKI_PANEL;
    NO_UNROLL
    for (u64 item = first_item(); item < items; item += item_step()) {
        u32 slot = item % T4_OZAKI_PANEL, rest = item / T4_OZAKI_PANEL;
        u32 panel = rest / p.chunks, index = rest % p.chunks;
        u32 line = panel * T4_OZAKI_PANEL + line_in_slot(slot);
        int scale = load_if(line < p.lines.count, p.scales + 4 * line, T4_OZAKI_NOT_FINITE);
        int valid = scale == T4_OZAKI_NOT_FINITE ? 0 : (int)(p.k - index * CHUNK);
        u64 address = address_of<8>(p.lines, line, index * CHUNK), bits[CHUNK];
        UNROLL
        for (int e = 0; e < (int)CHUNK; e++, address += 8ull * p.lines.k_stride)
            bits[e] = e < valid ? load_u64(address) : 0;

        Chunk<Bytes> chunk;
        UNROLL
        for (u32 e = 0; e < CHUNK; e++)
            scale_element<Wide>(bits[e], valid > 0 ? scale : 0, chunk.values[e],
                                chunk.zero_bytes[e]);
        chunk.plane_bytes = (u64)p.chunks * T4_OZAKI_PANEL * Bytes;
        chunk.first_plane = p.planes + (u64)panel * planes * chunk.plane_bytes +
                            (index * T4_OZAKI_PANEL + slot) * Bytes;
        cut(chunk);
    }
}

template <class Piece>
static DEVICE Words<4> pack_bytes(Piece piece)
{
    Words<4> words;
    UNROLL
    for (u32 i = 0; i < 4; i++)
        words[i] = low_bytes(piece(4 * i), piece(4 * i + 1), piece(4 * i + 2), piece(4 * i + 3));
    return words;
}

/* (value + offset) mod m: two byte-wise dot products with the powers of 256, on value + 2^63. */
static DEVICE u32 residue_of(s64 value, u32 offset, const Modulus &m)
{
    u32 sum = dot_bytes((u32)value, m.powers[0], m.minus_2_63 + offset);
    return m.reduce(dot_bytes((u32)(value >> 32) ^ 0x80000000, m.powers[1], sum));
}

/* Takes the lowest base-13 limb off a value and returns its E2M1 code. Twice the code's value is
 *
 *   |value| mod 13   0  1  2  3  4   5  6   7  8   9  10  11  12
 *   limb             0  1  2  3  4  -8  6  -6  8  -4  -3  -2  -1
 *   code             0  1  2  3  4   e  5   d  6   c   b   a   9
 *
 * with the sign turned for a negative value. A negative limb carries 1. */
template <class Signed, class Unsigned>
static DEVICE u32 take_limb(Signed &value)
{
    Unsigned magnitude = value < 0 ? -value : value, rest = magnitude / 13;
    u32 code = 0x9abc6d5e43210ull >> 4 * (u32)(magnitude - 13 * rest) & 15;
    rest += code >> 3;
    bool negative = value < 0;
    value = negative ? -rest : rest;
    return negative && code ? code ^ 8 : code;
}

template <class Signed, class Unsigned>
static DEVICE Words<2> take_limbs(Signed (&values)[CHUNK])
{
    Words<2> codes = {};
    UNROLL
    for (u32 e = 0; e < CHUNK; e++)
        codes[e / 8] |= take_limb<Signed, Unsigned>(values[e]) << e % 8 * 4;
    return codes;
}

static DEVICE u32 place_of(const t4_ozaki_split_params &p, u32 limb, u32 limbs)
{
    return p.highest_first ? limbs - 1 - limb : limb;
}

/* Residues in [-128, m - 128). */
SPLIT_KERNEL dgemm_split_residues_s8(const t4_ozaki_split_params p)
{
    for_each_chunk<16, false>(p, p.pieces, [&](const Chunk<16> &chunk) {
        NO_UNROLL
        for (u32 i = 0; i < p.pieces; i++) {
            Modulus m = load_modulus(p.table, i);
            Words<4> bytes = pack_bytes([&](u32 e) { return residue_of(chunk.values[e], 128, m); });
            UNROLL
            for (u32 word = 0; word < 4; word++)
                bytes[word] ^= 0x80808080;
            chunk.put(i, bytes);
        }
    });
}

/* Two limbs of the residue nearest 0. They hold it exactly up to 56; modulo 169, what is left over
 * is a multiple of the modulus. */
SPLIT_KERNEL dgemm_split_residues_e2m1(const t4_ozaki_split_params p)
{
    for_each_chunk<8, false>(p, 2 * p.pieces, [&](const Chunk<8> &chunk) {
        NO_UNROLL
        for (u32 i = 0; i < p.pieces; i++) {
            Modulus m = load_modulus(p.table, i);
            int residues[CHUNK];
            UNROLL
            for (u32 e = 0; e < CHUNK; e++)
                residues[e] = residue_of(chunk.values[e], m.value / 2, m) - m.value / 2;
            NO_UNROLL
            for (u32 limb = 0; limb < 2; limb++)
                chunk.put(2 * i + place_of(p, limb, 2), take_limbs<int, u32>(residues));
        }
    });
}

/* Base-256 digits in [-128, 127]. */
SPLIT_KERNEL dgemm_split_slices_s8(const t4_ozaki_split_params p)
{
    for_each_chunk<16, true>(p, p.pieces, [&](Chunk<16> &chunk) {
        NO_UNROLL
        for (u32 i = 0; i < p.pieces; i++)
            chunk.put(place_of(p, i, p.pieces), pack_bytes([&](u32 e) {
                          s64 value = chunk.values[e];
                          bool reached = i >= chunk.zero_bytes[e];
                          chunk.values[e] = reached ? (value + 128) >> 8 : value;
                          return reached ? (u32)value : 0;
                      }));
    });
}

SPLIT_KERNEL dgemm_split_slices_e2m1(const t4_ozaki_split_params p)
{
    for_each_chunk<8, false>(p, p.pieces, [&](Chunk<8> &chunk) {
        NO_UNROLL
        for (u32 i = 0; i < p.pieces; i++)
            chunk.put(place_of(p, i, p.pieces), take_limbs<s64, u64>(chunk.values));
    });
}
