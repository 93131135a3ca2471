// A plan of `tune` or of a range policy, and how a function is allocated by it.
// tuning_files.py describes a plan.

#ifndef COMPILER_OPT_REGALLOC_PLAN_H
#define COMPILER_OPT_REGALLOC_PLAN_H

#include "Decision.h"
#include "Ranges.h"
#include <cfloat>

namespace compiler_opt {

struct Plan {
  using RangeAndTurn = std::pair<unsigned, unsigned>;

  llvm::DenseMap<unsigned, double> Weights, Priorities;
  llvm::DenseMap<RangeAndTurn, unsigned> Choices;
  /// In percent of the entry block's frequency. 0 leaves it to LLVM.
  int CalleeSavedCost = 0;
};

inline bool fromJSON(const llvm::json::Value &Value, Plan &Out,
                     llvm::json::Path Path) {
  llvm::json::ObjectMapper Fields(Value, Path);
  auto Read = [&](llvm::StringLiteral Name, size_t Width, auto Take) {
    std::vector<std::vector<double>> Rows;
    return Fields.map(Name, Rows) && llvm::all_of(Rows, [&](const auto &Row) {
             return Row.size() == Width && (Take(Row), true);
           });
  };
  return Fields && Fields.map("callee_saved_cost", Out.CalleeSavedCost) &&
         Read("weights", 2, [&](auto &R) { Out.Weights[R[0]] = R[1]; }) &&
         Read("priorities", 2, [&](auto &R) { Out.Priorities[R[0]] = R[1]; }) &&
         Read("choices", 3, [&](auto &R) { Out.Choices[{R[0], R[1]}] = R[2]; });
}

class PlanRunner final : public Runner {
public:
  const Ranges Numbered;
  const Plan Own;

  PlanRunner(Ranges Numbered, Plan Own)
      : Numbered(std::move(Numbered)), Own(std::move(Own)) {}

  /// How many decisions there have been for a range and its parts.
  unsigned turns(unsigned Range) const { return Turns.lookup(Range); }

  /// Scales the weight of a range that joins the allocator's queue, and returns
  /// its priority there.
  unsigned enqueue(llvm::LiveInterval &Range, unsigned Priority) {
    std::optional<unsigned> Number = Numbered.number(Range.reg());
    if (!Number)
      return Priority;
    // A range that was evicted comes back with the weight that it was given.
    if (double Shift = Own.Weights.lookup(*Number);
        Shift && Range.isSpillable() &&
        Scaled.lookup(Range.reg()) != Range.weight()) {
      Range.setWeight(
          std::min<double>(Range.weight() * std::exp2(Shift), FLT_MAX));
      Scaled[Range.reg()] = Range.weight();
    }
    return internals::shiftPriority(Priority, Own.Priorities.lookup(*Number));
  }

  /// Is called before each decision, with the range that wants a register.
  void begin(llvm::Register Range) {
    Turn.reset();
    if (std::optional<unsigned> Number = Numbered.number(Range))
      Turn = {*Number, Turns[*Number]++};
  }

  bool decides(unsigned) const override {
    return Turn && Own.Choices.count(*Turn);
  }

  llvm::Expected<Answer> answer(const Decision &Asked) override {
    if (!decides(Asked.Step))
      return Answer();
    llvm::SmallVector<int32_t, 33> Legal = Asked.legalColumns();
    return Answer{
        Legal[Legal.size() - 1 - Own.Choices.lookup(*Turn) % Legal.size()]};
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
  llvm::DenseMap<llvm::Register, float> Scaled;
  llvm::DenseMap<unsigned, unsigned> Turns;
  std::optional<Plan::RangeAndTurn> Turn;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_REGALLOC_PLAN_H
