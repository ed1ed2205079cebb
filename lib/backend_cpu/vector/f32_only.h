/* The rest of the vector operations, for an instruction set without bf16. */

enum { HALVES = 0 };

#define fill_bytes(to, byte, size) memset(to, byte, (size_t)(size))

/* Code that is guarded by HALVES still names these three. */
#define multiply_add_words(a, b, c, pairs) multiply_add(a, b, c)
#define round_to_half(a) (a)
#define load_pairs(from, halves) splat(0)
