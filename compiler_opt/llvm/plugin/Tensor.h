// A named array of numbers: the unit of everything that the plugin logs.

#ifndef COMPILER_OPT_TENSOR_H
#define COMPILER_OPT_TENSOR_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"
#include <cstdint>
#include <cstring>
#include <string>
#include <type_traits>

namespace compiler_opt {

template <typename T> llvm::StringRef bytesOf(const T *Values, size_t Count) {
  return {reinterpret_cast<const char *>(Values), Count * sizeof(T)};
}

struct Tensor {
  std::string Name;
  /// As NumPy spells it: "i8", "f4".
  std::string Type;
  std::string Bytes;

  template <typename T> static Tensor of(llvm::StringRef Name) {
    char Kind = std::is_floating_point_v<T> ? 'f' : 'i';
    return {Name.str(), Kind + std::to_string(sizeof(T)), ""};
  }

  template <typename T> void append(T Value) { Bytes += bytesOf(&Value, 1); }

  template <typename T> size_t size() const { return Bytes.size() / sizeof(T); }

  template <typename T> T at(size_t Index) const {
    T Value;
    std::memcpy(&Value, Bytes.data() + Index * sizeof(T), sizeof(T));
    return Value;
  }
};

} // namespace compiler_opt

#endif // COMPILER_OPT_TENSOR_H
