// Takes a photograph from sRGB to another RGB and to Lab, and back.

#include "driver.h"
#include "lcms2.h"

static void convert(cmsHPROFILE from, cmsUInt32Number from_type, void *input,
                    cmsHPROFILE to, cmsUInt32Number to_type, void *output,
                    size_t pixels) {
  cmsHTRANSFORM transform = cmsCreateTransform(from, from_type, to, to_type,
                                               INTENT_RELATIVE_COLORIMETRIC, 0);
  CHECK(transform);
  cmsDoTransform(transform, input, output, pixels);
  cmsDeleteTransform(transform);
}

int main(int argc, char **argv) {
  Image photo = read_image(argc, argv);
  cmsCIExyY white = {0.3127, 0.3290, 1};
  cmsCIExyYTRIPLE wide = {{0.64, 0.33, 1}, {0.21, 0.71, 1}, {0.15, 0.06, 1}};
  cmsToneCurve *curve = cmsBuildGamma(NULL, 2.2);
  cmsToneCurve *curves[] = {curve, curve, curve};
  cmsHPROFILE srgb = cmsCreate_sRGBProfile();
  cmsHPROFILE other = cmsCreateRGBProfile(&white, &wide, curves);
  struct {
    cmsHPROFILE profile;
    cmsUInt32Number type;
    size_t pixels;
  } spaces[] = {{other, TYPE_RGB_8, photo.size / 3},
                {cmsCreateLab4Profile(NULL), TYPE_Lab_16, photo.size / 3},
                {other, TYPE_RGB_FLT, photo.size / 24}};
  for (size_t i = 0; i < COUNT(spaces); ++i) {
    size_t pixels = spaces[i].pixels;
    unsigned char *there = allocate(12 * pixels), *back = allocate(3 * pixels);
    convert(srgb, TYPE_RGB_8, photo.rgb, spaces[i].profile, spaces[i].type,
            there, pixels);
    convert(spaces[i].profile, spaces[i].type, there, srgb, TYPE_RGB_8, back,
            pixels);
    CHECK(mean_error(photo.rgb, back, 3 * pixels) < 3);
    print_hash(back, 3 * pixels);
  }
}
