// Compresses a text at several levels, and gets it back.

#include "zstd.h"
#include "driver.h"

int main(int argc, char **argv) {
  Input text = read_input(argc, argv);
  size_t room = ZSTD_compressBound(text.size);
  unsigned char *packed = allocate(room);
  static const int levels[] = {1, 3, 5, 7, 9, 12};
  for (size_t i = 0; i < COUNT(levels); ++i) {
    size_t size = ZSTD_compress(packed, room, text.bytes, text.size, levels[i]);
    unsigned char *back = allocate(text.size);
    CHECK(ZSTD_decompress(back, text.size, packed, size) == text.size);
    CHECK(!memcmp(back, text.bytes, text.size));
    print_hash(packed, size);
  }
}
