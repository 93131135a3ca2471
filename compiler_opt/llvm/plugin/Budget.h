// Shares out the trials that a build can afford. It counts instructions and
// never reads a clock, so the same source always gives the same code.
// docs/building.md states these rules.

#ifndef COMPILER_OPT_BUDGET_H
#define COMPILER_OPT_BUDGET_H

#include "Pressure.h"
#include "Results.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/ProfileSummary.h"

namespace compiler_opt {

/// Serves one module. Its unit is the time to allocate one machine instruction.
/// To compile one instruction of optimised IR takes about 20.
class Budget {
public:
  explicit Budget(const llvm::Module &M) {
    double Size = 0;
    for (const llvm::Function &F : M)
      Size += F.getInstructionCount();
    OfModule = 1500 + 0.4 * Size;
    // The number of counters stands for the size of the whole program.
    if (llvm::Metadata *Node = M.getProfileSummary(/*IsCS=*/false))
      if (std::unique_ptr<llvm::ProfileSummary> Summary{
              llvm::ProfileSummary::getFromMD(Node)}) {
        TotalCount = Summary->getTotalCount();
        OfProgram = 8000 + 0.5 * Size + 4.0 * Summary->getNumCounts();
      }
  }

  bool hasProfile() const { return TotalCount > 0; }

  /// Returns how many plans a function may try, beside the heuristic.
  unsigned grant(const Allocator &State) {
    double Size = 0, Runs = 0;
    for (const llvm::MachineBasicBlock &Block : State.MF) {
      Runs += State.Frequencies.getBlockFreqRelativeToEntryBlock(&Block);
      Size += llvm::count_if(Block, [](const llvm::MachineInstr &MI) {
        return !MI.isDebugOrPseudoInstr();
      });
    }
    const double Trial = Size + Forking;
    if (hasProfile()) {
      double Share = entryCount(State.MF).value_or(0) * Runs / TotalCount;
      double Trials = std::min(std::min(Share, 1.0) * OfProgram / Trial, 99.0);
      // To round up is worth it for what is hot, however large.
      return Trials >= 2 ? Trials - 1 : Trials >= 1 || Share >= VeryHot;
    }
    // The last function may overdraw, as its first trial is all that must fit.
    if (State.Loops.empty() || Trial > OfModule)
      return 0;
    Span Whole = Pressure(State).whole();
    if (Whole.Crowded < LeastCrowded * Whole.Frequency)
      return 0;
    const unsigned Plans =
        Whole.Crowded < VeryCrowded * Whole.Frequency ? 1 : 2;
    OfModule -= (1 + Plans) * Trial;
    return Plans;
  }

private:
  /// What a trial takes beside the function's own instructions.
  static constexpr double Forking = 450;
  /// A share of the profile's counts.
  static constexpr double VeryHot = 0.1;
  /// Of what a function executes, the share that lacks registers.
  static constexpr double LeastCrowded = 0.3, VeryCrowded = 0.95;

  double OfModule, OfProgram = 0, TotalCount = 0;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_BUDGET_H
