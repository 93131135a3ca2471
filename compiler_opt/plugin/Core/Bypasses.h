// Notices the ways in which code can be generated without the plugin's hook, so
// that the heuristic's work is not taken for a policy's.

#ifndef COMPILER_OPT_BYPASSES_H
#define COMPILER_OPT_BYPASSES_H

#include "Errors.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/MemoryBuffer.h"

namespace compiler_opt::bypasses {

// Under the new pass manager, code generation never calls the hook. So each
// module is first given a line that fails to assemble, which the hook removes.
constexpr llvm::StringLiteral Tripwire =
    ".error \"compiler-opt: code generation did not call the plugin, so no "
    "policy was applied. Turn off the new pass manager for it.\"\n";

inline void addTripwire(llvm::Module &M) {
  if (!llvm::StringRef(M.getModuleInlineAsm()).ends_with(Tripwire))
    M.appendModuleInlineAsm(Tripwire);
}

inline bool removeTripwire(llvm::Module &M) {
  llvm::StringRef Text = M.getModuleInlineAsm();
  if (!Text.consume_back(Tripwire))
    return false;
  M.setModuleInlineAsm(Text.str());
  return true;
}

/// Tells whether a process has any of \p Wanted among its arguments.
inline bool hasArgument(pid_t Process, llvm::ArrayRef<llvm::StringRef> Wanted) {
  auto File = llvm::MemoryBuffer::getFileAsStream(
      "/proc/" + llvm::Twine(Process) + "/cmdline");
  llvm::SmallVector<llvm::StringRef> Words;
  if (File)
    (*File)->getBuffer().split(Words, '\0');
  return llvm::any_of(
      Words, [&](auto Word) { return llvm::is_contained(Wanted, Word); });
}

/// The driver's -fembed-bitcode makes machine code in a second job, to which it
/// passes no plugin. Only the driver's own command shows that to the first job.
inline void warnOfEmbeddedBitcode() {
  if (hasArgument(getpid(), {"-emit-llvm-bc"}) &&
      !hasArgument(getpid(),
                   {"-fembed-bitcode=all", "-fembed-bitcode=bitcode"}) &&
      hasArgument(getppid(), {"-fembed-bitcode", "-fembed-bitcode=all",
                              "-fembed-bitcode=bitcode"}))
    print("warning: compiler-opt: with -fembed-bitcode, clang generates code "
          "without plugins, so the policy is not applied. Write -Xclang "
          "-fembed-bitcode=all instead.\n");
}

} // namespace compiler_opt::bypasses

#endif // COMPILER_OPT_BYPASSES_H
