// Resizes a photograph, and takes it through PNG and JPEG.

#include "driver.h"

#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_RESIZE_IMPLEMENTATION
#define STB_IMAGE_WRITE_IMPLEMENTATION
#include "stb_image.h"
#include "stb_image_resize.h"
#include "stb_image_write.h"

static void append(void *context, void *data, int size) {
  Input *file = context;
  memcpy(file->bytes + file->size, data, size);
  file->size += size;
}

int main(int argc, char **argv) {
  Image photo = read_image(argc, argv);
  int width = photo.width * 7 / 8, height = photo.height * 7 / 8, channels;
  unsigned char *small = allocate(photo.size);
  CHECK(stbir_resize_uint8(photo.rgb, photo.width, photo.height, 0, small,
                           width, height, 0, 3));
  for (int quality = 70; quality <= 100; quality += 10) {
    Input file = {allocate(2 * photo.size), 0};
    int lossless = quality == 100;
    CHECK(lossless ? stbi_write_png_to_func(append, &file, width, height, 3,
                                            small, 0)
                   : stbi_write_jpg_to_func(append, &file, width, height, 3,
                                            small, quality));
    unsigned char *back = stbi_load_from_memory(file.bytes, file.size, &width,
                                                &height, &channels, 3);
    CHECK(back && mean_error(small, back, 3 * width * height) <= 5 * !lossless);
    print_hash(back, 3 * width * height);
  }
}
