// Simplifies a terrain, orders it for a GPU, and compresses it and back.

#include "meshoptimizer.h"
#include "terrain.h"

int main(int argc, char **argv) {
  Terrain terrain(read_image(argc, argv), 2);
  const float *positions = terrain.positions.data();
  size_t vertices = terrain.vertices(), stride = 3 * sizeof(float);
  std::vector<unsigned> kept(terrain.indices.size());
  size_t count =
      meshopt_simplify(kept.data(), terrain.indices.data(), kept.size(),
                       positions, vertices, stride, kept.size() / 2, 0.1f);
  CHECK(count > 0 && count <= kept.size() / 2);
  unsigned *indices = kept.data();
  meshopt_optimizeVertexCache(indices, indices, count, vertices);
  meshopt_optimizeOverdraw(indices, indices, count, positions, vertices, stride,
                           1.05f);
  size_t room = 32 * kept.size();
  unsigned char *packed = allocate(room), *back = allocate(room);
  size_t size = meshopt_encodeIndexBuffer(packed, room, indices, count);
  CHECK(!meshopt_decodeIndexBuffer(back, count, 4, packed, size));
  print_hash(back, 4 * count);
  size = meshopt_encodeVertexBuffer(packed, room, positions, vertices, stride);
  CHECK(!meshopt_decodeVertexBuffer(back, vertices, stride, packed, size));
  CHECK(!memcmp(back, positions, vertices * stride));
  print_hash(packed, size);
}
