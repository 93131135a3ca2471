// Takes a photograph through baseline and progressive JPEG.

#include "driver.h"
#include "jpeglib.h"

int main(int argc, char **argv) {
  Image photo = read_image(argc, argv);
  struct jpeg_error_mgr errors;
  for (int quality = 65; quality <= 95; quality += 10) {
    struct jpeg_compress_struct writer = {.err = jpeg_std_error(&errors)};
    unsigned char *file = NULL, *back = allocate(photo.size), *row;
    size_t size = 0;
    jpeg_create_compress(&writer);
    jpeg_mem_dest(&writer, &file, &size);
    writer.image_width = photo.width, writer.image_height = photo.height;
    writer.input_components = 3, writer.in_color_space = JCS_RGB;
    jpeg_set_defaults(&writer);
    jpeg_set_quality(&writer, quality, TRUE);
    if (quality % 20 == 15)
      jpeg_simple_progression(&writer);
    jpeg_start_compress(&writer, TRUE);
    for (row = photo.rgb; row < photo.rgb + photo.size; row += 3 * photo.width)
      jpeg_write_scanlines(&writer, &row, 1);
    jpeg_finish_compress(&writer);

    struct jpeg_decompress_struct reader = {.err = &errors};
    jpeg_create_decompress(&reader);
    jpeg_mem_src(&reader, file, size);
    jpeg_read_header(&reader, TRUE);
    jpeg_start_decompress(&reader);
    for (row = back; row < back + photo.size; row += 3 * photo.width)
      jpeg_read_scanlines(&reader, &row, 1);
    CHECK(mean_error(photo.rgb, back, photo.size) < 6);
    print_hash(back, photo.size);
  }
}
