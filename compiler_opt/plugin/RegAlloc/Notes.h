// Describes decisions and plans in the user's terms, for `explain`.

#ifndef COMPILER_OPT_NOTES_H
#define COMPILER_OPT_NOTES_H

#include "Plan.h"
#include "llvm/IR/DebugInfoMetadata.h"
#include "llvm/Support/Path.h"

namespace compiler_opt {

class Notes final : public Watcher {
public:
  /// Finds each range's source line now, before its instructions are moved.
  Notes(const Allocator &State, const std::optional<PlanRunner> &Planned)
      : VRM(State.VRM) {
    for (const llvm::MachineBasicBlock &Block : State.MF)
      for (const llvm::MachineInstr &MI : Block)
        if (const llvm::DILocation *Place = MI.getDebugLoc();
            Place && Place->getLine() && !MI.isDebugInstr())
          for (const llvm::MachineOperand &Operand : MI.operands())
            if (Operand.isReg() && Operand.getReg().isVirtual())
              Places.try_emplace(Operand.getReg(), Place);
    if (!Planned)
      return;
    const Plan &Own = Planned->Own;
    CalleeSavedCost = Own.CalleeSavedCost;
    for (auto [Number, Range] : llvm::enumerate(Planned->Numbered.byNumber()))
      if (Own.Weights.lookup(Number) || Own.Priorities.lookup(Number))
        Shifts.push_back(
            llvm::json::Object{{"range", name(Range)},
                               {"weight", Own.Weights.lookup(Number)},
                               {"priority", Own.Priorities.lookup(Number)}});
  }

  void decided(const Decision &Asked, const Answer &Given) override {
    llvm::ArrayRef<float> Logits = Given.Logits;
    llvm::json::Array Columns;
    for (int32_t Column : Asked.legalColumns()) {
      llvm::MCRegister Register = Asked.Registers[Column];
      llvm::json::Array Evicted;
      if (Register)
        for (llvm::Register Range : Asked.Occupants(Register))
          Evicted.push_back(name(Range));
      llvm::json::Object Described{
          {"column", Column},
          {"register",
           Register ? VRM.getTargetRegInfo().getName(Register) : ""},
          {"evicts", std::move(Evicted)}};
      if (size_t(Column) < Logits.size() && std::isfinite(Logits[Column]))
        Described["logit"] = Logits[Column];
      Columns.push_back(std::move(Described));
    }
    Decisions.push_back(
        llvm::json::Object{{"range", name(Asked.Range)},
                           {"heuristic", Asked.HeuristicColumn()},
                           {"chosen", Asked.taken(Given)},
                           {"columns", std::move(Columns)}});
  }

  Record finish(const Cost &) override {
    return llvm::json::Object{{"shifts", std::move(Shifts)},
                              {"callee_saved_cost", CalleeSavedCost},
                              {"decisions", std::move(Decisions)}};
  }

private:
  /// Such as "%12 (a.c:30)". A range that was split goes by its first name.
  std::string name(llvm::Register Range) const {
    Range = VRM.getOriginal(Range);
    std::string Name = "%" + std::to_string(Range.virtRegIndex());
    if (const llvm::DILocation *Place = Places.lookup(Range))
      Name += (" (" + llvm::sys::path::filename(Place->getFilename()) + ":" +
               llvm::Twine(Place->getLine()) + ")")
                  .str();
    return llvm::json::isUTF8(Name) ? Name : llvm::json::fixUTF8(Name);
  }

  const llvm::VirtRegMap &VRM;
  llvm::DenseMap<llvm::Register, const llvm::DILocation *> Places;
  llvm::json::Array Shifts, Decisions;
  int CalleeSavedCost = 0;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_NOTES_H
