// Takes a strip of a photograph through ASTC, at two sizes of block.

#include "astcenc.h"
#include "driver.h"

int main(int argc, char **argv) {
  Image photo = read_image(argc, argv);
  unsigned width = photo.width, height = 72, size = 4 * width * height;
  unsigned char *strip = with_alpha(photo) + 4 * width * (photo.height / 3);
  astcenc_swizzle order = {ASTCENC_SWZ_R, ASTCENC_SWZ_G, ASTCENC_SWZ_B,
                           ASTCENC_SWZ_A};
  for (unsigned block = 4; block <= 6; block += 2) {
    astcenc_config settings;
    astcenc_context *context;
    CHECK(!astcenc_config_init(ASTCENC_PRF_LDR, block, block, 1,
                               ASTCENC_PRE_MEDIUM, 0, &settings));
    CHECK(!astcenc_context_alloc(&settings, 1, &context));
    unsigned char *packed = allocate(size), *back = allocate(size);
    astcenc_image from = {width, height, 1, ASTCENC_TYPE_U8, (void **)&strip};
    astcenc_image to = {width, height, 1, ASTCENC_TYPE_U8, (void **)&back};
    CHECK(!astcenc_compress_image(context, &from, &order, packed, size, 0));
    CHECK(!astcenc_decompress_image(context, packed, size, &to, &order, 0));
    CHECK(mean_error(strip, back, size) < 4);
    print_hash(back, size);
  }
}
