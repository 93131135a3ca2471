// CROWDED(name, salt) defines a loop that has more running totals than registers, and
// gains much from a plan. Any two have the same control flow.

#define TOTALS(DO)                                                                      \
  DO(a, 1, h) DO(b, 2, m) DO(c, 3, p) DO(d, 4, a) DO(e, 5, k) DO(f, 6, c) DO(g, 7, q)   \
  DO(h, 8, e) DO(i, 9, b) DO(j, 10, n) DO(k, 11, g) DO(l, 12, d) DO(m, 13, r)           \
  DO(n, 14, f) DO(o, 15, j) DO(p, 16, l) DO(q, 17, i) DO(r, 18, o)
#define BEGIN(own, number, other) unsigned long own = state + number * state / 7;
#define UPDATE(own, number, other)                                                      \
  if (number % 4)                                                                       \
    own ^= other + state;                                                               \
  else if (state >> (30 + number) & 1) {                                                \
    own = 9 * own - other;                                                              \
    __asm__ volatile("");                                                               \
  }
#define FOLD(own, number, other) state = 17 * state ^ own;

#define CROWDED(name, salt)                                                             \
  __attribute__((noinline)) unsigned long name(unsigned long state, long count) {       \
    TOTALS(BEGIN)                                                                       \
    while (count--) {                                                                   \
      state = state * 0x9e3779b97f4a7c15 + e + salt;                                    \
      TOTALS(UPDATE)                                                                    \
      if (state >> 59 == 3)                                                             \
        state -= seldom(k);                                                             \
    }                                                                                   \
    TOTALS(FOLD)                                                                        \
    return state;                                                                       \
  }

__attribute__((weak, noinline)) unsigned long seldom(unsigned long value) {
  return value / 3;
}
