// A profile names a static function by the path of its file, as the compiler
// was given it. So each file is given the name that it has in the profile,
// wherever it lies now. source_names.py is the other end.

#ifndef COMPILER_OPT_CORE_SOURCES_H
#define COMPILER_OPT_CORE_SOURCES_H

#include "Context.h"
#include "llvm/IR/PassManager.h"
#include "llvm/Support/Path.h"

namespace compiler_opt {

struct NameSource : llvm::PassInfoMixin<NameSource> {
  /// Is null where the flags name no policy.
  const Manifest *Own;

  explicit NameSource(const Manifest *Own) : Own(Own) {}

  llvm::PreservedAnalyses run(llvm::Module &M, llvm::ModuleAnalysisManager &) {
    llvm::SmallString<256> Path(M.getSourceFileName());
    (void)llvm::sys::fs::make_absolute(Path);
    llvm::sys::path::remove_dots(Path, /*remove_dot_dot=*/true);
    note(M.getSourceFileName() + '\0' + std::string(Path) + '\0');
    // The longest ending comes first.
    for (llvm::StringRef Ending = Path; Own && !Ending.empty();) {
      Ending = Ending.split('/').second;
      auto Found = Own->Sources.find(llvm::toHex(Ending, /*LowerCase=*/true));
      if (Found != Own->Sources.end()) {
        M.setSourceFileName(llvm::fromHex(Found->second));
        break;
      }
    }
    return llvm::PreservedAnalyses::all();
  }

  static bool isRequired() { return true; }

private:
  static void note(const std::string &Entry) {
    const llvm::StringRef List = Requests().SourceList;
    if (List.empty())
      return;
    std::error_code Error;
    llvm::raw_fd_ostream File(List, Error, llvm::sys::fs::OF_Append);
    if (Error)
      process::stop(fault("cannot write " + List + ": " + Error.message()));
    File.SetUnbuffered(); // One write, since a build's compilers share the
                          // file.
    File << Entry;
  }
};

} // namespace compiler_opt

#endif // COMPILER_OPT_CORE_SOURCES_H
