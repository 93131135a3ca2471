// Compresses a file and gets it back, then prints the packed size and the SHA-256 of
// what came back. Both parts run out of registers.

#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { LIMIT = 1 << 18, SHORTEST = 4, LONGEST = SHORTEST + 127 };
static uint8_t original[LIMIT], packed[2 * LIMIT], unpacked[LIMIT + 128];
static int newest[1 << 12], older[LIMIT];

static int flush(uint8_t *out, int at, const uint8_t *from, int count) {
  for (int run; count; count -= run, from += run, at += run) {
    run = count < 128 ? count : 128;
    out[at++] = run - 1;
    memcpy(out + at, from, run);
  }
  return at;
}

int pack(const uint8_t *in, int size, uint8_t *out, int effort) {
  int at = 0, pending = 0;
  for (int i = 0; i + SHORTEST <= size;) {
    uint32_t word;
    memcpy(&word, in + i, sizeof word);
    int *head = &newest[word * 2654435761u >> 20], best = 0, distance = 0;
    for (int j = *head, left = effort; j && left-- && i - j < 65535; j = older[j - 1]) {
      int n = 0;
      while (n < LONGEST && i + n < size && in[j - 1 + n] == in[i + n])
        ++n;
      if (n > best)
        best = n, distance = i - j + 1;
    }
    older[i] = *head, *head = i + 1;
    if (best < SHORTEST) {
      ++i;
      continue;
    }
    at = flush(out, at, in + pending, i - pending);
    out[at++] = 128 + best - SHORTEST, out[at++] = distance, out[at++] = distance >> 8;
    pending = i += best;
  }
  return flush(out, at, in + pending, size - pending);
}

int unpack(const uint8_t *in, int size, uint8_t *out) {
  int at = 0;
  for (const uint8_t *end = in + size; in < end;) {
    int code = *in++;
    if (code < 128) {
      memcpy(out + at, in, ++code), in += code, at += code;
      continue;
    }
    for (int n = code - 128 + SHORTEST; n--; ++at)
      out[at] = out[at - in[0] - 256 * in[1]];
    in += 2;
  }
  return at;
}

#define TURN(x, n) ((x) >> (n) | (x) << (32 - (n)))

void digest(const uint8_t *in, int blocks, const uint32_t *keys, uint32_t *sums) {
  for (; blocks--; in += 64) {
    uint32_t w[64], v[8];
    memcpy(v, sums, sizeof v);
#pragma unroll 8
    for (int t = 0; t < 64; ++t) {
      if (t < 16) {
        memcpy(w + t, in + 4 * t, 4), w[t] = __builtin_bswap32(w[t]);
      } else {
        uint32_t x = w[t - 15], y = w[t - 2];
        w[t] = w[t - 16] + w[t - 7] + (TURN(x, 7) ^ TURN(x, 18) ^ x >> 3) +
               (TURN(y, 17) ^ TURN(y, 19) ^ y >> 10);
      }
      uint32_t a = v[0], e = v[4];
      uint32_t first = v[7] + keys[t] + w[t] + (e & v[5] | ~e & v[6]) +
                       (TURN(e, 6) ^ TURN(e, 11) ^ TURN(e, 25));
      uint32_t second = (a & v[1] | (a | v[1]) & v[2]) +
                        (TURN(a, 2) ^ TURN(a, 13) ^ TURN(a, 22));
      v[7] = v[6], v[6] = v[5], v[5] = e, v[4] = v[3] + first;
      v[3] = v[2], v[2] = v[1], v[1] = a, v[0] = first + second;
    }
    for (int i = 0; i < 8; ++i)
      sums[i] += v[i];
  }
}

int main(void) {
  int size = fread(original, 1, LIMIT, stdin);
  int length = pack(original, size, packed, 16);
  if (unpack(packed, length, unpacked) != size || memcmp(original, unpacked, size))
    return 1;

  // The hash's constants are the fractions of the roots of the first primes.
  uint32_t keys[64], sums[8];
  for (int n = 2, found = 0; found < 64; ++n) {
    int divisor = 2;
    while (n % divisor)
      ++divisor;
    if (divisor == n && found < 8)
      sums[found] = (uint64_t)(sqrt(n) * 0x1p32);
    if (divisor == n)
      keys[found++] = (uint64_t)(cbrt(n) * 0x1p32);
  }
  int blocks = (size + 72) / 64;
  uint64_t bits = __builtin_bswap64(8 * (uint64_t)size);
  unpacked[size] = 128;
  memcpy(unpacked + 64 * blocks - 8, &bits, 8);
  digest(unpacked, blocks, keys, sums);
  printf("%d ", length);
  for (int i = 0; i < 8; ++i)
    printf("%08x", sums[i]);
  return 0;
}
