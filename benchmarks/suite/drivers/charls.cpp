// Takes a photograph through JPEG-LS, without loss and with a little.

#include "charls/charls.h"
#include "driver.h"
#include <vector>

int main(int argc, char **argv) {
  Image photo = read_image(argc, argv);
  using Mode = charls::interleave_mode;
  for (Mode mode : {Mode::line, Mode::sample})
    for (int tolerance : {0, 2}) {
      charls::jpegls_encoder writer;
      writer.frame_info({uint32_t(photo.width), uint32_t(photo.height), 8, 3})
          .interleave_mode(mode)
          .near_lossless(tolerance);
      std::vector<uint8_t> file(writer.estimated_destination_size()), back;
      writer.destination(file);
      file.resize(writer.encode(photo.rgb, photo.size));
      charls::jpegls_decoder::decode(file, back);
      CHECK(back.size() == photo.size);
      CHECK(mean_error(photo.rgb, back.data(), photo.size) <= tolerance);
      print_hash(file.data(), file.size());
    }
}
