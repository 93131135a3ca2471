// Allocates one function by a plan of `tune`, or of a range policy.
// runtime/tuning_files.py describes a plan.

#ifndef COMPILER_OPT_PLANRUNNER_H
#define COMPILER_OPT_PLANRUNNER_H

#include "Ranges.h"
#include "Runner.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/Support/JSON.h"
#include <cfloat>
#include <cmath>

namespace compiler_opt {

/// Shows under -Rpass=compiler-opt, or -Rpass-missed=compiler-opt.
inline void remarkOnPlan(const llvm::MachineFunction &MF, bool Applies) {
  const llvm::Function &F = MF.getFunction();
  if (Applies)
    F.getContext().diagnose(
        llvm::OptimizationRemark("compiler-opt", "Tuned", &F)
        << F.getName() << " is allocated as it was tuned");
  else
    F.getContext().diagnose(
        llvm::OptimizationRemarkMissed("compiler-opt", "Changed", &F)
        << F.getName() << " has changed since it was tuned");
}

inline void remarkOnCorrection(const llvm::MachineFunction &MF) {
  const llvm::Function &F = MF.getFunction();
  F.getContext().diagnose(
      llvm::OptimizationRemark("compiler-opt", "Corrected", &F)
      << F.getName() << " is allocated by the policy's plan");
}

class PlanRunner final : public Runner {
public:
  /// \p Plan has been checked by whoever wrote it.
  PlanRunner(Ranges Numbered, const llvm::json::Object &Plan)
      : Numbered(std::move(Numbered)),
        CalleeSavedCost(*Plan.getInteger("callee_saved_cost")) {
    auto Rows = [&](llvm::StringRef Name) {
      std::vector<std::vector<double>> Read;
      llvm::json::Path::Root Root;
      llvm::json::fromJSON(*Plan.get(Name), Read, Root);
      return Read;
    };
    for (const std::vector<double> &Row : Rows("weights"))
      Weights[Row[0]] = Row[1];
    for (const std::vector<double> &Row : Rows("priorities"))
      Priorities[Row[0]] = Row[1];
    for (const std::vector<double> &Row : Rows("choices"))
      Choices[{unsigned(Row[0]), unsigned(Row[1])}] = Row[2];
  }

  const Ranges &ranges() const { return Numbered; }
  double weightShift(unsigned Range) const { return Weights.lookup(Range); }
  double priorityShift(unsigned Range) const {
    return Priorities.lookup(Range);
  }

  /// In percent of the entry block's frequency. 0 leaves it to LLVM.
  int calleeSavedCost() const { return CalleeSavedCost; }

  /// How many decisions there have been for a range and its parts.
  unsigned turns(unsigned Range) const { return Turns.lookup(Range); }

  /// Scales the weight of a range that joins the allocator's queue, and returns
  /// its priority there.
  unsigned enqueue(llvm::LiveInterval &Range, unsigned Priority) {
    std::optional<unsigned> Number = Numbered.number(Range.reg());
    if (!Number)
      return Priority;
    // A range that was evicted comes back with the weight that it was given.
    if (double Shift = weightShift(*Number);
        Shift && Range.isSpillable() &&
        Scaled.lookup(Range.reg()) != Range.weight()) {
      Range.setWeight(
          std::min<double>(Range.weight() * std::exp2(Shift), FLT_MAX));
      Scaled[Range.reg()] = Range.weight();
    }
    return internals::shiftPriority(Priority, priorityShift(*Number));
  }

  /// Is called before each decision, with the range that wants a register.
  void begin(llvm::Register Range) {
    Turn.reset();
    if (std::optional<unsigned> Number = Numbered.number(Range))
      Turn = {*Number, Turns[*Number]++};
  }

  bool decides(unsigned) const override { return Turn && Choices.count(*Turn); }

  Answer answer(const Decision &Asked) override {
    if (!decides(Asked.Step))
      return {};
    llvm::SmallVector<int32_t, 33> Legal = Asked.legalColumns();
    return {Legal[Legal.size() - 1 - Choices[*Turn] % Legal.size()]};
  }

  /// Returns the row of `choices` that would take \p Column in this decision.
  std::optional<llvm::json::Array> asChoice(const Decision &Asked,
                                            int32_t Column) const {
    if (!Turn)
      return std::nullopt;
    auto Rank = llvm::count_if(Asked.legalColumns(),
                               [&](int32_t Other) { return Other > Column; });
    return llvm::json::Array{Turn->first, Turn->second, Rank};
  }

private:
  using RangeAndTurn = std::pair<unsigned, unsigned>;

  const Ranges Numbered;
  const int CalleeSavedCost;
  llvm::DenseMap<unsigned, double> Weights, Priorities;
  llvm::DenseMap<RangeAndTurn, unsigned> Choices;

  llvm::DenseMap<llvm::Register, float> Scaled;
  llvm::DenseMap<unsigned, unsigned> Turns;
  std::optional<RangeAndTurn> Turn;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_PLANRUNNER_H
