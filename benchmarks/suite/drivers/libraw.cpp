// Samples a photograph as a camera's sensor would, and develops it in five
// ways.

#include "libraw/libraw.h"
#include "driver.h"

int main(int argc, char **argv) {
  Image photo = read_image(argc, argv);
  int width = photo.width, height = photo.height / 2;
  auto *sensor = (uint16_t *)allocate(2 * width * height);
  for (int y = 0; y < height; ++y)
    for (int x = 0; x < width; ++x)
      sensor[y * width + x] =
          257 * photo.rgb[3 * (y * width + x) + y % 2 + x % 2];
  // Bilinear, VNG, PPG, AHD and DCB.
  for (int method = 0; method < 5; ++method) {
    auto *raw = new LibRaw;
    CHECK(!raw->open_bayer((unsigned char *)sensor, 2 * width * height, width,
                           height, 0, 0, 0, 0, 0, LIBRAW_OPENBAYER_RGGB, 0, 0,
                           0));
    libraw_output_params_t &settings = raw->imgdata.params;
    settings.user_qual = method;
    settings.gamm[0] = settings.gamm[1] = settings.no_auto_bright = 1;
    CHECK(!raw->unpack() && !raw->dcraw_process());
    libraw_processed_image_t *made = raw->dcraw_make_mem_image();
    CHECK(made && made->data_size == 3 * width * height);
    CHECK(mean_error(made->data, photo.rgb, made->data_size) < 6);
    print_hash(made->data, made->data_size);
  }
}
