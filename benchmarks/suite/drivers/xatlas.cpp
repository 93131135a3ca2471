// Unwraps a terrain into a texture atlas.

#include "xatlas.h"
#include "terrain.h"

int main(int argc, char **argv) {
  Terrain terrain(read_image(argc, argv), 20);
  xatlas::MeshDecl mesh;
  mesh.vertexPositionData = terrain.positions.data();
  mesh.vertexPositionStride = 3 * sizeof(float);
  mesh.vertexCount = terrain.vertices();
  mesh.indexData = terrain.indices.data();
  mesh.indexCount = terrain.indices.size();
  mesh.indexFormat = xatlas::IndexFormat::UInt32;
  xatlas::Atlas *atlas = xatlas::Create();
  CHECK(xatlas::AddMesh(atlas, mesh) == xatlas::AddMeshError::Success);
  xatlas::PackOptions packing;
  packing.resolution = 256;
  xatlas::Generate(atlas, {}, packing);
  const xatlas::Mesh &flat = atlas->meshes[0];
  CHECK(flat.indexCount == mesh.indexCount && atlas->chartCount > 1);
  for (unsigned i = 0; i < flat.vertexCount; ++i) {
    const float *uv = flat.vertexArray[i].uv;
    CHECK(uv[0] >= 0 && uv[0] <= atlas->width);
    CHECK(uv[1] >= 0 && uv[1] <= atlas->height);
  }
  print_hash(flat.vertexArray, flat.vertexCount * sizeof(xatlas::Vertex));
}
