// Makes a mesh of an image, with its brightness as the height.

#include "driver.h"
#include <vector>

struct Terrain {
  std::vector<float> positions;
  std::vector<unsigned> indices;

  Terrain(Image image, int step) {
    unsigned columns = image.width / step, rows = image.height / step;
    for (unsigned y = 0; y < rows; ++y)
      for (unsigned x = 0; x < columns; ++x) {
        float height = image.rgb[3 * step * (y * image.width + x) + 1] / 32.f;
        positions.insert(positions.end(), {float(x), float(y), height});
        unsigned at = y * columns + x, below = at + columns;
        if (x + 1 < columns && y + 1 < rows)
          indices.insert(indices.end(),
                         {at, at + 1, below, at + 1, below + 1, below});
      }
  }

  size_t vertices() const { return positions.size() / 3; }
};
