// Takes a photograph through four formats of compressed texture.

#include "Decode.hpp"
#include "ProcessDxtc.hpp"
#include "ProcessRGB.hpp"
#include "bc7enc.h"
#include "driver.h"

int main(int argc, char **argv) {
  Image photo = read_image(argc, argv);
  int width = photo.width, height = photo.height;
  size_t size = 4 * width * height, blocks = size / 64;
  // Blue is made red, since the formats differ in the order of those two.
  for (size_t i = 0; i < photo.size; i += 3)
    photo.rgb[i + 2] = photo.rgb[i];
  auto *pixels = (uint32_t *)with_alpha(photo);
  auto *packed = (uint64_t *)allocate(size);
  auto *back = (uint32_t *)allocate(size);
  auto check = [&](auto decode, int rows) {
    decode(packed, back, width, rows);
    CHECK(mean_error((uint8_t *)pixels, (uint8_t *)back, 4 * width * rows) < 5);
    print_hash(back, 4 * width * rows);
  };
  for (int round = 0; round < 3; ++round) {
    CompressEtc1Rgb(pixels, packed, blocks, width);
    check(DecodeRGB, height);
    CompressEtc2Rgba(pixels, packed, blocks, width, round > 0);
    check(DecodeRGBA, height);
    CompressBc3(pixels, packed, blocks, width);
    check(DecodeBc3, height);
  }
  bc7enc_compress_block_params settings;
  bc7enc_compress_block_init();
  bc7enc_compress_block_params_init(&settings);
  CompressBc7(pixels, packed, width * 64 / 16, width, &settings);
  check(DecodeBc7, 64);
}
