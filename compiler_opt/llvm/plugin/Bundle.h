// Reads the folder that `compiler-opt flags` makes. bundle.py describes it.

#ifndef COMPILER_OPT_BUNDLE_H
#define COMPILER_OPT_BUNDLE_H

#include "Errors.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/xxhash.h"

namespace compiler_opt {

class Bundle {
public:
  explicit Bundle(std::string Where) : Folder(std::move(Where)) {
    std::unique_ptr<llvm::MemoryBuffer> File = open(ManifestName);
    auto [Checksum, Text] = File->getBuffer().split('\n');
    check(ManifestName, Text, Checksum);
    // What passes the check was written for this very plugin.
    Manifest =
        std::move(*llvm::cantFail(llvm::json::parse(Text)).getAsObject());
  }

  const std::string &folder() const { return Folder; }

  std::string path(llvm::StringRef Name) const {
    return (Folder + "/" + Name).str();
  }

  const llvm::json::Object &manifest() const { return Manifest; }

  bool has(llvm::StringRef Name) const { return checksums().get(Name); }

  /// Returns a file that is as it was written.
  std::unique_ptr<llvm::MemoryBuffer> read(llvm::StringRef Name) const {
    std::unique_ptr<llvm::MemoryBuffer> File = open(Name);
    check(Name, File->getBuffer(), *checksums().getString(Name));
    return File;
  }

private:
  static constexpr llvm::StringLiteral ManifestName = "manifest";

  const llvm::json::Object &checksums() const {
    return *Manifest.getObject("checksums");
  }

  std::unique_ptr<llvm::MemoryBuffer> open(llvm::StringRef Name) const {
    auto File = llvm::MemoryBuffer::getFile(path(Name), /*IsText=*/false,
                                            /*RequiresNullTerminator=*/false);
    if (!File)
      refuse("cannot read " + path(Name) + ": " + File.getError().message() +
             ". Run `compiler-opt flags` again, which restores it.");
    return std::move(*File);
  }

  void check(llvm::StringRef Name, llvm::StringRef Content,
             llvm::StringRef Checksum) const {
    uint64_t Expected;
    if (Checksum.getAsInteger(16, Expected) ||
        llvm::xxh3_64bits(Content) != Expected)
      refuse(path(Name) +
             " is damaged. Run `compiler-opt flags` again, which restores it.");
  }

  const std::string Folder;
  llvm::json::Object Manifest;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_BUNDLE_H
