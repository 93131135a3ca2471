// What a trial of a parked function is asked, and what it adds to its results.

#ifndef COMPILER_OPT_REGALLOC_PLANTRIAL_H
#define COMPILER_OPT_REGALLOC_PLANTRIAL_H

#include "Plan.h"

namespace compiler_opt {

/// Finds where an allocation spends the most on copies, spills and reloads, and
/// which ranges are there. `tune` aims its trials at those. It reads a function
/// whose ranges have been assigned, and not yet rewritten.
class SiteFinder {
public:
  SiteFinder(const Allocator &State, const PlanRunner &Plan)
      : State(State), Plan(Plan) {
    for (llvm::Register Range : Plan.Numbered.byNumber())
      if (int Slot = State.VRM.getStackSlot(Range);
          Slot != llvm::VirtRegMap::NO_STACK_SLOT)
        Spilled[Slot] = Range;
  }

  /// Each site has its `frequency`, the `owners` that it moves, and the
  /// `others` in registers there. A range is given as [number, turns].
  /// The last site is the prologue, which has no others.
  llvm::json::Array
  hottest(const llvm::MachineBlockFrequencyInfo &Frequencies) const {
    std::vector<std::pair<double, const llvm::MachineInstr *>> Found;
    for (const llvm::MachineBasicBlock &Block : State.MF)
      for (const llvm::MachineInstr &MI : Block)
        if (!owners(MI).empty())
          Found.emplace_back(
              Frequencies.getBlockFreqRelativeToEntryBlock(&Block), &MI);
    llvm::stable_sort(Found, [](auto A, auto B) { return A.first > B.first; });
    Found.resize(std::min(Found.size(), MaxSites));
    llvm::json::Array Sites;
    for (auto [Frequency, MI] : Found)
      if (Frequency > MinShare * Found.front().first)
        Sites.push_back(llvm::json::Object{{"frequency", Frequency},
                                           {"owners", listed(owners(*MI))},
                                           {"others", listed(others(*MI))}});
    Sites.push_back(prologue());
    return Sites;
  }

private:
  static constexpr size_t MaxSites = 96;
  static constexpr double MinShare = 0.005;
  using Registers = llvm::SmallVector<llvm::Register>;

  llvm::MCRegister assigned(llvm::Register Register) const {
    return Register.isVirtual() ? State.VRM.getPhys(Register)
                                : Register.asMCReg();
  }

  llvm::json::Object prologue() const {
    Registers Owners;
    llvm::SmallDenseSet<unsigned> Saved;
    const llvm::MachineRegisterInfo &MRI = State.MF.getRegInfo();
    for (unsigned I = 0; I < MRI.getNumVirtRegs(); ++I)
      if (llvm::Register Range = llvm::Register::index2VirtReg(I);
          State.VRM.hasPhys(Range))
        for (const llvm::MCPhysReg *One = MRI.getCalleeSavedRegs(); *One; ++One)
          if (State.VRM.getTargetRegInfo().regsOverlap(*One, assigned(Range))) {
            Saved.insert(*One);
            Owners.push_back(Range);
            break;
          }
    Owners.truncate(std::min(Owners.size(), MaxSites));
    return llvm::json::Object{{"frequency", 2 * Saved.size()},
                              {"owners", listed(Owners)},
                              {"others", llvm::json::Array()},
                              {"is_prologue", true}};
  }

  /// Is empty unless \p MI is there only because of the allocation.
  Registers owners(const llvm::MachineInstr &MI) const {
    Registers Found;
    if (MI.isCopy()) {
      llvm::Register To = MI.getOperand(0).getReg();
      llvm::Register From = MI.getOperand(1).getReg();
      if (assigned(To) && assigned(From) &&
          !State.VRM.getTargetRegInfo().regsOverlap(assigned(To),
                                                    assigned(From)))
        Found = {To, From};
    } else if (MI.isRematerializable() && MI.getOperand(0).isReg()) {
      llvm::Register To = MI.getOperand(0).getReg();
      if (To.isVirtual() && State.VRM.getOriginal(To) != To)
        Found = {To};
    }
    for (const llvm::MachineMemOperand *Access : MI.memoperands())
      if (std::optional<int> Slot = spillSlot(*Access, State.MF))
        Found.push_back(Spilled.lookup(*Slot));
    llvm::erase_if(Found, [](llvm::Register R) { return !R.isVirtual(); });
    return Found;
  }

  Registers others(const llvm::MachineInstr &MI) const {
    Registers Found;
    llvm::SlotIndex Index = State.LIS.getInstructionIndex(MI);
    for (unsigned I = 0; I < State.MF.getRegInfo().getNumVirtRegs(); ++I) {
      llvm::Register Range = llvm::Register::index2VirtReg(I);
      if (State.VRM.hasPhys(Range) && State.LIS.hasInterval(Range) &&
          State.LIS.getInterval(Range).liveAt(Index))
        Found.push_back(Range);
    }
    return Found;
  }

  llvm::json::Array listed(const Registers &Some) const {
    llvm::json::Array Listed;
    for (llvm::Register Range : Some)
      if (std::optional<unsigned> Number = Plan.Numbered.number(Range))
        Listed.push_back(llvm::json::Array{*Number, Plan.turns(*Number)});
    return Listed;
  }

  const Allocator &State;
  const PlanRunner &Plan;
  llvm::DenseMap<int, llvm::Register> Spilled;
};

/// parking.py describes the fields.
struct PlanRequest {
  std::string Question;
  Plan Tried;
  bool FollowsPolicy = false;
  double CostLimit = 0;
};

inline bool fromJSON(const llvm::json::Value &Value, PlanRequest &Out,
                     llvm::json::Path Path) {
  llvm::json::ObjectMapper Fields(Value, Path);
  return Fields && Fields.mapOptional("question", Out.Question) &&
         Fields.mapOptional("plan", Out.Tried) &&
         Fields.mapOptional("policy", Out.FollowsPolicy) &&
         Fields.mapOptional("cost_limit", Out.CostLimit);
}

class PlanTrial final : public Watcher {
public:
  PlanTrial(const Allocator &State, const PlanRunner &Planned, double CostLimit)
      : State(State), Planned(Planned), CostLimit(CostLimit) {}

  /// Notes where the heuristic is overruled, as the rows of a plan.
  void decided(const Decision &Asked, const Answer &Given) override {
    if (Asked.taken(Given) != Asked.HeuristicColumn())
      if (auto Choice = Planned.asChoice(Asked, Asked.taken(Given)))
        Choices.push_back(std::move(*Choice));
  }

  void assigned(const llvm::MachineBlockFrequencyInfo &Frequencies) override {
    if (CostLimit > 0)
      Sites = SiteFinder(State, Planned).hottest(Frequencies);
  }

  Record finish(const Cost &Spent) override {
    if (Spent.total() > CostLimit)
      Sites.clear();
    return llvm::json::Object{{"sites", std::move(Sites)},
                              {"choices", std::move(Choices)}};
  }

private:
  const Allocator &State;
  const PlanRunner &Planned;
  const double CostLimit;
  llvm::json::Array Sites, Choices;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_REGALLOC_PLANTRIAL_H
