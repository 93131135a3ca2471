// The named numbers that describe a function once it has its registers.

#ifndef COMPILER_OPT_RESULTS_H
#define COMPILER_OPT_RESULTS_H

#include "Internals.h"

namespace compiler_opt {

struct Result {
  llvm::StringRef Name;
  double Value;
};

inline llvm::SmallVector<Result>
measure(const llvm::MachineFunction &MF,
        const llvm::MachineBlockFrequencyInfo &Frequencies,
        unsigned Decisions) {
  return {{"score", llvm::calculateRegAllocScore(MF, Frequencies).getScore()},
          {"decisions", double(Decisions)}};
}

} // namespace compiler_opt

#endif // COMPILER_OPT_RESULTS_H
