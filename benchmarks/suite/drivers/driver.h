// What the drivers share. Each takes one input file, checks its library's
// results, and prints a hash of them. This compiles as C and as C++.

#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(holds)                                                           \
  ((holds) ? (void)0 : (fprintf(stderr, "failed: %s\n", #holds), exit(1)))
#define COUNT(array) (sizeof(array) / sizeof *(array))

typedef struct {
  unsigned char *bytes;
  size_t size;
} Input;

typedef struct {
  unsigned char *rgb;
  int width, height;
  size_t size;
} Image;

static unsigned char *allocate(size_t size) {
  void *memory = calloc(size, 1);
  CHECK(memory);
  return (unsigned char *)memory;
}

// A zero follows the bytes.
static Input read_input(int argc, char **argv) {
  FILE *file = argc == 2 ? fopen(argv[1], "rb") : NULL;
  CHECK(file && !fseek(file, 0, SEEK_END));
  size_t size = ftell(file);
  Input input = {allocate(size + 1), size};
  rewind(file);
  CHECK(fread(input.bytes, 1, size, file) == size);
  return input;
}

// Reads a binary PPM.
static Image read_image(int argc, char **argv) {
  Input input = read_input(argc, argv);
  Image image;
  CHECK(sscanf((char *)input.bytes, "P6 %d %d", &image.width, &image.height) ==
        2);
  image.size = 3 * (size_t)image.width * image.height;
  image.rgb = input.bytes + input.size - image.size;
  return image;
}

static unsigned char *with_alpha(Image image) {
  unsigned char *rgba = allocate(image.size / 3 * 4);
  for (size_t i = 0; i < image.size / 3; ++i) {
    memcpy(rgba + 4 * i, image.rgb + 3 * i, 3);
    rgba[4 * i + 3] = 255;
  }
  return rgba;
}

// These two take little time, so that the counts are the library's.
static void print_hash(const void *data, size_t size) {
  uint64_t hash = 0, word;
  for (size_t i = 0; i + 8 <= size; i += 8) {
    memcpy(&word, (const char *)data + i, 8);
    hash = (hash ^ word ^ hash >> 29) * 0x9e3779b97f4a7c15;
  }
  printf("%zu %016llx\n", size, (unsigned long long)hash);
}

static double mean_error(const unsigned char *a, const unsigned char *b,
                         size_t size) {
  long sum = 0;
  for (size_t i = 0; i < size; i += 31)
    sum += abs(a[i] - b[i]);
  return 31.0 * sum / size;
}
