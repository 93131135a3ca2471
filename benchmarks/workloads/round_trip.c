// Compresses a file with libdeflate at several levels, and gets it back.

#include "libdeflate.h"
#include <stdio.h>
#include <string.h>

enum { LIMIT = 1 << 21 };
static char original[LIMIT], packed[2 * LIMIT], unpacked[LIMIT];

int main(int argc, char **argv) {
  FILE *file = argc == 2 ? fopen(argv[1], "rb") : NULL;
  size_t size = file ? fread(original, 1, LIMIT, file) : 0;
  if (!size)
    return 2;
  struct libdeflate_decompressor *reader = libdeflate_alloc_decompressor();
  static const int levels[] = {1, 3, 6, 9, 10};
  for (size_t i = 0; i < sizeof levels / sizeof *levels; ++i) {
    struct libdeflate_compressor *writer = libdeflate_alloc_compressor(levels[i]);
    size_t length =
        libdeflate_gzip_compress(writer, original, size, packed, sizeof packed);
    memset(unpacked, 0, size);
    if (libdeflate_gzip_decompress(reader, packed, length, unpacked, size, NULL) ||
        memcmp(original, unpacked, size))
      return 1;
    printf("%zu %08x\n", length, libdeflate_crc32(0, packed, length));
    libdeflate_free_compressor(writer);
  }
  return 0;
}
