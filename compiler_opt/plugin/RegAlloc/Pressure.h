// Measures what a live range lives through: instructions, calls, and places
// where more ranges are live than there are registers.

#ifndef COMPILER_OPT_PRESSURE_H
#define COMPILER_OPT_PRESSURE_H

#include "Decision.h"
#include <map>
#include <numeric>

namespace compiler_opt {

/// Sums over instructions. All but the first weigh each by its frequency.
struct Span {
  double Length = 0, Frequency = 0, Calls = 0;
  /// Of the live ranges a register, and of where that is over 1.
  double Load = 0, Crowded = 0;

  void add(const Span &Other, double Sign = 1) {
    for (auto Field : {&Span::Length, &Span::Frequency, &Span::Calls,
                       &Span::Load, &Span::Crowded})
      this->*Field += Sign * Other.*Field;
  }
};

/// Reads a function before its allocation.
class Pressure {
public:
  explicit Pressure(const Allocator &State) : State(State) {
    std::vector<Span> Steps;
    for (const llvm::MachineBasicBlock &Block : State.MF) {
      double Frequency =
          State.Frequencies.getBlockFreqRelativeToEntryBlock(&Block);
      for (const llvm::MachineInstr &MI : Block)
        if (!MI.isDebugOrPseudoInstr()) {
          Places.push_back(State.LIS.getInstructionIndex(MI).getRegSlot());
          Steps.push_back({1, Frequency, Frequency * MI.isCall()});
          Whole.add(Steps.back());
        }
    }
    const llvm::MachineRegisterInfo &MRI = State.MF.getRegInfo();
    for (unsigned Index = 0; Index < MRI.getNumVirtRegs(); ++Index) {
      llvm::Register Range = llvm::Register::index2VirtReg(Index);
      if (MRI.reg_nodbg_empty(Range) || !State.LIS.hasInterval(Range))
        continue;
      Bank &Own = Banks[bankOf(Range)];
      Own.Registers = std::max(
          Own.Registers, State.Classes.getNumAllocatableRegs(classOf(Range)));
      Own.Changes.resize(Places.size() + 1);
      for (const auto &Segment : State.LIS.getInterval(Range)) {
        ++Own.Changes[place(Segment.start)];
        --Own.Changes[place(Segment.end)];
      }
    }
    for (auto &[Key, Own] : Banks) {
      int Live = 0;
      Span Total;
      Own.Totals.push_back(Total);
      for (auto [Step, Change] : llvm::zip(Steps, Own.Changes)) {
        double Load = (Live += Change) / std::max(1.0, double(Own.Registers));
        Own.Loads.push_back(Load);
        Step.Load = Step.Frequency * Load;
        Step.Crowded = Step.Frequency * (Load > 1);
        Total.add(Step);
        Own.Totals.push_back(Total);
      }
      Whole.Crowded = std::max(Whole.Crowded, Total.Crowded);
    }
  }

  /// The function's own, with the crowding of its most crowded registers.
  const Span &whole() const { return Whole; }

  Span of(llvm::Register Range) const {
    const std::vector<Span> &Totals = Banks.at(bankOf(Range)).Totals;
    Span Sum;
    for (const auto &Segment : State.LIS.getInterval(Range)) {
      Sum.add(Totals[place(Segment.end)]);
      Sum.add(Totals[place(Segment.start)], -1);
    }
    return Sum;
  }

  /// After each instruction, how many of the rivals of \p Range are live for
  /// each of their registers.
  llvm::ArrayRef<float> loads(llvm::Register Range) const {
    return Banks.at(bankOf(Range)).Loads;
  }

  /// Counts the instructions before \p Index.
  size_t place(llvm::SlotIndex Index) const {
    return llvm::lower_bound(Places, Index) - Places.begin();
  }

private:
  /// Ranges that compete for the same registers, whatever their widths.
  struct Bank {
    unsigned Registers = 0;
    std::vector<float> Loads;
    /// At each instruction, how many more of them are live than before.
    std::vector<int> Changes;
    /// Of all the instructions before each.
    std::vector<Span> Totals;
  };

  const llvm::TargetRegisterClass *classOf(llvm::Register Range) const {
    return State.MF.getRegInfo().getRegClass(Range);
  }

  /// A class's pressure sets end with the widest.
  int bankOf(llvm::Register Range) const {
    int Widest = -1;
    for (const int *Set = State.VRM.getTargetRegInfo().getRegClassPressureSets(
             classOf(Range));
         *Set >= 0; ++Set)
      Widest = *Set;
    return Widest;
  }

  const Allocator &State;
  std::vector<llvm::SlotIndex> Places;
  std::map<int, Bank> Banks;
  Span Whole;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_PRESSURE_H
