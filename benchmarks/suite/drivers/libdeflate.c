// Compresses a text at several levels, and gets it back.

#include "libdeflate.h"
#include "driver.h"

int main(int argc, char **argv) {
  Input text = read_input(argc, argv);
  unsigned char *packed = allocate(2 * text.size);
  struct libdeflate_decompressor *reader = libdeflate_alloc_decompressor();
  static const int levels[] = {1, 3, 6, 9, 10};
  for (size_t i = 0; i < COUNT(levels); ++i) {
    size_t size =
        libdeflate_gzip_compress(libdeflate_alloc_compressor(levels[i]),
                                 text.bytes, text.size, packed, 2 * text.size);
    unsigned char *back = allocate(text.size);
    CHECK(!libdeflate_gzip_decompress(reader, packed, size, back, text.size,
                                      NULL));
    CHECK(!memcmp(back, text.bytes, text.size));
    print_hash(packed, size);
  }
}
