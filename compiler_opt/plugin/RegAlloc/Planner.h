// Applies a range policy: allocates a function in several ways, each in a
// trial, and keeps the cheapest.

#ifndef COMPILER_OPT_REGALLOC_PLANNER_H
#define COMPILER_OPT_REGALLOC_PLANNER_H

#include "RangeModel.h"
#include "llvm/IR/ProfileSummary.h"

namespace compiler_opt {

/// Shares out the trials that one module can afford. It counts instructions and
/// never reads a clock, so the same source always gives the same code. Its unit
/// is the time to allocate one machine instruction. To compile one instruction
/// of optimised IR takes about 20.
class Budget {
public:
  explicit Budget(const llvm::Module &M) {
    double Size = 0;
    for (const llvm::Function &F : M)
      Size += F.getInstructionCount();
    OfModule = 3300 + 0.2 * Size;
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
    double Runs = 0;
    for (const llvm::MachineBasicBlock &Block : State.MF)
      Runs += State.Frequencies.getBlockFreqRelativeToEntryBlock(&Block);
    const double Trial = sizeOf(State.MF) + Forking;
    if (hasProfile()) {
      double Share = entryCount(State.MF).value_or(0) * Runs / TotalCount;
      double Trials = std::min(std::min(Share, 1.0) * OfProgram / Trial, 99.0);
      // To round up is worth it for what is hot, however large.
      return Trials >= 2 ? Trials - 1 : Trials >= 1 || Share >= VeryHot;
    }
    // The heuristic takes a trial too.
    if (State.Loops.empty() || 2 * Trial > OfModule)
      return 0;
    Span Whole = Pressure(State).whole();
    if (Whole.Crowded < LeastCrowded * Whole.Frequency)
      return 0;
    const bool IsVeryCrowded = Whole.Crowded >= VeryCrowded * Whole.Frequency;
    const unsigned Plans = IsVeryCrowded && 3 * Trial <= OfModule ? 2 : 1;
    OfModule -= (1 + Plans) * Trial;
    return Plans;
  }

private:
  /// What a trial takes beside the function's own instructions.
  static constexpr double Forking = 450;
  /// A share of the profile's counts.
  static constexpr double VeryHot = 0.1;
  /// Of what a function executes, the share that lacks registers.
  static constexpr double LeastCrowded = 0.7, VeryCrowded = 0.99;

  double OfModule, OfProgram = 0, TotalCount = 0;
};

/// Returns the cheapest of the first \p Granted proposals, or nothing if none
/// beats the heuristic. Each trial returns from here too, with the one to try.
inline llvm::Expected<std::optional<size_t>>
choose(const llvm::MachineFunction &MF, size_t Granted, bool HasProfile) {
  // The share of the cost that a plan must save: by a profile's frequencies,
  // and by LLVM's guesses of them.
  constexpr double LeastGain = 0.0005, LeastGuess = 0.003;
  // If the first plans all cost what the heuristic does, so will the rest.
  constexpr size_t MostTies = 3;

  std::optional<Outcome> Default, Tried;
  if (llvm::Error Problem = trial::report<Outcome>(MF).moveInto(Default))
    return Problem;
  if (!Default)
    return std::nullopt;
  double Least = Default->Cost * (1 - (HasProfile ? LeastGain : LeastGuess));
  std::optional<size_t> Best;
  for (size_t Which = 0, Ties = 0; Which < Granted && Ties < MostTies;
       ++Which) {
    if (llvm::Error Problem = trial::report<Outcome>(MF).moveInto(Tried))
      return Problem;
    if (process::is(Role::Trial))
      return Which;
    if (!Tried)
      continue;
    Ties += Ties == Which && Tried->Cost == Default->Cost;
    if (Tried->Cost < Least && Tried->Instructions <= Default->Instructions) {
      Least = Tried->Cost;
      Best = Which;
    }
  }
  return Best;
}

} // namespace compiler_opt

#endif // COMPILER_OPT_REGALLOC_PLANNER_H
