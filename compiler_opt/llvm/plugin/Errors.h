// Ends a compilation with one line of explanation, and no crash report.

#ifndef COMPILER_OPT_ERRORS_H
#define COMPILER_OPT_ERRORS_H

#include "llvm/ADT/Twine.h"
#include "llvm/Support/Signals.h"
#include <mutex>
#include <unistd.h>

namespace compiler_opt {

/// Writes straight to standard error, whose C stream LiteRt.h may have muted.
inline void print(const std::string &Message) {
  [[maybe_unused]] ssize_t Written = write(2, Message.data(), Message.size());
}

/// Whether this process is a fork, whose files are those of the real compiler.
inline bool IsCopy = false;

/// Prints \p Message, if there is one, and ends the process.
[[noreturn]] inline void quit(const std::string &Message) {
  if (IsCopy)
    _exit(1);
  // Under ThinLTO several threads may find the same fault. Only one goes on,
  // and it runs no destructors, since the others still use those objects.
  static std::mutex First;
  First.lock();
  print(Message);
  llvm::sys::RunInterruptHandlers(); // Removes a half-written object.
  _exit(1);
}

/// Is for a policy that is damaged or does not suit the compilation.
/// bundle.py knows such a message by how it starts.
[[noreturn]] inline void refuse(const llvm::Twine &Cause) {
  quit("error: compiler-opt: " + Cause.str() + "\n");
}

/// Is for any other fault.
[[noreturn]] inline void fail(const llvm::Twine &Cause) {
  quit("error: compiler-opt plugin: " + Cause.str() + "\n");
}

} // namespace compiler_opt

#endif // COMPILER_OPT_ERRORS_H
