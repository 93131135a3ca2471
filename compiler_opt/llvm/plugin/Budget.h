// Shares out the trials that a build can afford. It counts instructions and
// never reads a clock, so the same source always gives the same code.
// docs/building.md states these rules.

#ifndef COMPILER_OPT_BUDGET_H
#define COMPILER_OPT_BUDGET_H

#include "RangeFeatures.h"
#include "Results.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/ProfileSummary.h"

namespace compiler_opt {

inline double knob(const char *Name, double Default) {
  const char *Text = std::getenv(Name);
  return Text ? std::atof(Text) : Default;
}

/// Serves one module. Its unit is the time to allocate one instruction.
class Budget {
public:
  /// \p Effort scales all that is spent.
  Budget(const llvm::Module &M, double Effort) {
    double Size = 0;
    for (const llvm::Function &F : M)
      Size += F.getInstructionCount();
    Left = Effort * (knob("K_BASE", 1500) + knob("K_MOD", 0.4) * Size);
    if (llvm::Metadata *Node = M.getProfileSummary(/*IsCS=*/false))
      if (std::unique_ptr<llvm::ProfileSummary> Summary{
              llvm::ProfileSummary::getFromMD(Node)}) {
        TotalCount = Summary->getTotalCount();
        Counters = Summary->getNumCounts();
        OfProgram =
            Effort * (knob("K_PBASE", 10000) + knob("K_PMOD", 1) * Size +
                      knob("K_COUNTERS", 3) * Summary->getNumCounts());
      }
    ModuleSize = Size;
  }

  /// Returns how many of its \p Proposals a function may try.
  unsigned grant(const Allocator &State, unsigned Proposals) {
    double Size = 0, Runs = 0;
    for (const llvm::MachineBasicBlock &Block : State.MF) {
      Runs += State.Frequencies.getBlockFreqRelativeToEntryBlock(&Block);
      for (const llvm::MachineInstr &MI : Block)
        Size += !MI.isDebugOrPseudoInstr();
    }
    Trial = Size + Forking;
    Share = 0;
    if (TotalCount) {
      Share = entryCount(State.MF).value_or(0) * Runs / TotalCount;
      return Share > 0.002 ? Proposals : 0;
    }
    return !State.Loops.empty();
  }

  double Trial, Share, ModuleSize, Counters = 0;

private:
  static constexpr double Forking = 0;

  double Left, OfProgram = 0, TotalCount = 0;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_BUDGET_H
