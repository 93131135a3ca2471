// The interface of whoever answers a decision, and the two simplest answers.

#ifndef COMPILER_OPT_RUNNER_H
#define COMPILER_OPT_RUNNER_H

#include "Instructions.h"
#include "Internals.h"
#include "Tensor.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/CodeGen/MachineFunction.h"
#include "llvm/Support/CRC.h"

namespace compiler_opt {

/// The allocator's own records of the function that it is working on.
struct Allocator {
  const llvm::MachineFunction &MF;
  const llvm::LiveIntervals &LIS;
  const llvm::VirtRegMap &VRM;
  const llvm::RegisterClassInfo &Classes;
  const llvm::MachineBlockFrequencyInfo &Frequencies;
  const llvm::MachineLoopInfo &Loops;
};

struct Decision {
  const llvm::MachineFunction &MF;
  /// The range that wants a register, and each column's register, if any.
  llvm::Register Range;
  llvm::ArrayRef<llvm::MCRegister> Registers;
  /// How many decisions the function has had.
  unsigned Step;
  /// The mask comes first.
  llvm::ArrayRef<Tensor> State;
  /// These two take time, so each is worked out only when it is first called.
  /// The heuristic's column is -1 if its register has no legal one.
  llvm::function_ref<int32_t()> HeuristicColumn;
  llvm::function_ref<const UseDefs &()> Instructions;
  /// The ranges that taking a register would evict.
  llvm::function_ref<llvm::SmallVector<llvm::Register>(llvm::MCRegister)>
      Occupants;

  size_t columns() const { return State.front().size<int64_t>(); }

  bool isLegal(int64_t Column) const {
    return uint64_t(Column) < columns() && State.front().at<int64_t>(Column);
  }

  llvm::SmallVector<int32_t, 33> legalColumns() const {
    llvm::SmallVector<int32_t, 33> Legal;
    for (size_t Column = 0; Column < columns(); ++Column)
      if (isLegal(Column))
        Legal.push_back(Column);
    return Legal;
  }
};

struct Answer {
  /// In place of a column: whatever register the heuristic chose.
  static constexpr int32_t Heuristic = -1;

  int32_t Column = Heuristic;
  /// Whether the runner goes on deciding in a trial, or the heuristic does.
  int32_t DecidesInTrials = 0;
  /// A bit for each column to try out first, in a copy of this process.
  uint64_t Trials = 0;
};

/// As it stands, leaves every decision to LLVM's heuristic. Serves one thread.
class Runner {
public:
  virtual ~Runner() = default;

  virtual Answer answer(const Decision &) { return {}; }

  /// Whether a function's decision number \p Step may differ from the
  /// heuristic's. If not, the state need not be computed.
  virtual bool decides(unsigned Step) const { return false; }

  /// Each column's logit in the latest answer, if the runner has them.
  virtual llvm::ArrayRef<float> logits() const { return {}; }
};

/// Takes any legal column, but always the same one for the same decision.
class RandomRunner final : public Runner {
public:
  Answer answer(const Decision &Asked) override {
    uint32_t Lot = Asked.Step;
    for (const Tensor &Feature : Asked.State)
      Lot = llvm::crc32(Lot, llvm::arrayRefFromStringRef(Feature.Bytes));
    llvm::SmallVector<int32_t, 33> Legal = Asked.legalColumns();
    return {Legal[Lot % Legal.size()]};
  }

  bool decides(unsigned) const override { return true; }
};

} // namespace compiler_opt

#endif // COMPILER_OPT_RUNNER_H
