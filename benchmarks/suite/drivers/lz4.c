// Compresses a text quickly and thoroughly, and gets it back.

#include "driver.h"
#include "lz4hc.h"

int main(int argc, char **argv) {
  Input text = read_input(argc, argv);
  int room = LZ4_compressBound(text.size);
  char *packed = (char *)allocate(room), *plain = (char *)text.bytes;
  static const int levels[] = {-1, -2, -4, 3, 6, 9, 10};
  for (size_t i = 0; i < COUNT(levels); ++i) {
    int level = levels[i];
    int size = level < 0
                   ? LZ4_compress_fast(plain, packed, text.size, room, -level)
                   : LZ4_compress_HC(plain, packed, text.size, room, level);
    char *back = (char *)allocate(text.size);
    CHECK(LZ4_decompress_safe(packed, back, size, text.size) == text.size);
    CHECK(!memcmp(back, plain, text.size));
    print_hash(packed, size);
  }
}
