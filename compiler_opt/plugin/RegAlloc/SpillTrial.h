// Finds what spilling some live ranges would add, by having LLVM's own spiller
// do it in a trial.

#ifndef COMPILER_OPT_REGALLOC_SPILLTRIAL_H
#define COMPILER_OPT_REGALLOC_SPILLTRIAL_H

#include "../Core/Context.h"
#include "Decision.h"
#include "llvm/CodeGen/LiveRangeEdit.h"
#include "llvm/CodeGen/LiveStacks.h"
#include "llvm/CodeGen/MachineDominators.h"
#include "llvm/CodeGen/Spiller.h"

namespace compiler_opt {

struct SpillTrial {
  static constexpr size_t MostRanges = 256;

  /// The ranges that were spilled, and the instructions that each one added.
  std::vector<int64_t> Ranges, Added;

  /// Tries as many of \p Candidates as share no instruction, since one
  /// instruction can fold only one spill.
  static llvm::Expected<SpillTrial>
  run(Context &Module, const Allocator &State,
      llvm::ArrayRef<llvm::Register> Candidates) {
    if (Candidates.empty())
      return SpillTrial();
    auto Report = trial::report<SpillTrial>(State.MF);
    if (!Report)
      return Report.takeError();
    if (!process::is(Role::Trial))
      return Report->value_or(SpillTrial());
    const SpillTrial Done =
        spill(State, apart(State.MF.getRegInfo(), Candidates));
    Module.deliver(State.MF, llvm::json::Object{{"ranges", Done.Ranges},
                                                {"added", Done.Added}});
    llvm_unreachable("a trial ends with its report");
  }

private:
  static std::vector<llvm::Register>
  apart(const llvm::MachineRegisterInfo &MRI,
        llvm::ArrayRef<llvm::Register> Candidates) {
    std::vector<llvm::Register> Chosen;
    llvm::DenseSet<const llvm::MachineInstr *> Taken;
    for (llvm::Register Range : Candidates) {
      auto Own = llvm::make_pointer_range(MRI.reg_nodbg_instructions(Range));
      if (Chosen.size() == MostRanges ||
          llvm::any_of(Own, [&](auto *MI) { return Taken.contains(MI); }))
        continue;
      Taken.insert(Own.begin(), Own.end());
      Chosen.push_back(Range);
    }
    return Chosen;
  }

  static SpillTrial spill(const Allocator &State,
                          llvm::ArrayRef<llvm::Register> Chosen) {
    // This process is a copy, which may change what it likes.
    auto &MF = const_cast<llvm::MachineFunction &>(State.MF);
    auto &LIS = const_cast<llvm::LiveIntervals &>(State.LIS);
    auto &VRM = const_cast<llvm::VirtRegMap &>(State.VRM);
    llvm::LiveStacks Stacks;
    llvm::MachineDominatorTree Dominators(MF);
    llvm::VirtRegAuxInfo Weights(MF, LIS, VRM, State.Loops, State.Frequencies);
    const std::unique_ptr<llvm::Spiller> Spiller(llvm::createInlineSpiller(
        {LIS, Stacks, Dominators, State.Frequencies}, MF, VRM, Weights));
    SpillTrial Done;
    int64_t Size = sizeOf(MF);
    for (llvm::Register Range : Chosen) {
      trial::step();
      // An earlier spill may have made it dead.
      if (MF.getRegInfo().reg_nodbg_empty(Range) || !LIS.hasInterval(Range))
        continue;
      llvm::SmallVector<llvm::Register> Pieces;
      llvm::LiveRangeEdit Edit(&LIS.getInterval(Range), Pieces, MF, LIS, &VRM);
      Spiller->spill(Edit);
      const int64_t Before = std::exchange(Size, sizeOf(MF));
      Done.Ranges.push_back(Range.id());
      Done.Added.push_back(Size - Before);
    }
    return Done;
  }
};

inline bool fromJSON(const llvm::json::Value &Value, SpillTrial &Out,
                     llvm::json::Path Path) {
  llvm::json::ObjectMapper Fields(Value, Path);
  return Fields && Fields.map("ranges", Out.Ranges) &&
         Fields.map("added", Out.Added);
}

} // namespace compiler_opt

#endif // COMPILER_OPT_REGALLOC_SPILLTRIAL_H
