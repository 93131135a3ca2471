// The named numbers that describe a function once it has its registers.
// docs/measuring.md defines them.

#ifndef COMPILER_OPT_RESULTS_H
#define COMPILER_OPT_RESULTS_H

#include "Internals.h"
#include "Tensor.h"
#include "llvm/CodeGen/MachineBlockFrequencyInfo.h"
#include "llvm/CodeGen/MachineFrameInfo.h"
#include "llvm/CodeGen/PseudoSourceValue.h"

namespace compiler_opt {

struct Result {
  llvm::StringRef Name;
  double Value;
};

using Results = llvm::SmallVector<Result, 12>;

/// Returns a line with the results' names, and then their values.
inline std::string asBytes(const Results &All) {
  std::string Names, Values;
  for (const Result &One : All) {
    Names += (One.Name + " ").str();
    Values += bytesOf(&One.Value, 1);
  }
  return Names + "\n" + Values;
}

/// The first two of the results, as `asBytes` wrote them.
struct Outcome {
  double Cost, Instructions;

  explicit Outcome(llvm::StringRef Bytes) {
    Tensor Values{"", "", Bytes.split('\n').second.str()};
    Cost = Values.at<double>(0);
    Instructions = Values.at<double>(1);
  }
};

/// Returns the spill slot that \p Access reads or writes, if it is one.
inline std::optional<int> spillSlot(const llvm::MachineMemOperand &Access,
                                    const llvm::MachineFunction &MF) {
  const auto *Slot = llvm::dyn_cast_or_null<llvm::FixedStackPseudoSourceValue>(
      Access.getPseudoValue());
  if (Slot && MF.getFrameInfo().isSpillSlotObjectIndex(Slot->getFrameIndex()))
    return Slot->getFrameIndex();
  return std::nullopt;
}

/// What one call of a function is expected to execute.
struct Cost {
  double Instructions = 0, Loads = 0, Stores = 0;
  double Spills = 0, Reloads = 0, Copies = 0;

  Cost(const llvm::MachineFunction &MF,
       const llvm::MachineBlockFrequencyInfo &Frequencies) {
    for (const llvm::MachineBasicBlock &Block : MF) {
      double Frequency = Frequencies.getBlockFreqRelativeToEntryBlock(&Block);
      for (const llvm::MachineInstr &MI : Block)
        if (!MI.isMetaInstruction())
          add(MI, Frequency);
    }
  }

  double total() const { return Instructions + (Loads + Stores) / 2; }

  Results results() const {
    return {{"cost", total()},  {"instructions", Instructions},
            {"loads", Loads},   {"stores", Stores},
            {"spills", Spills}, {"reloads", Reloads},
            {"copies", Copies}};
  }

private:
  void add(const llvm::MachineInstr &MI, double Frequency) {
    Instructions += Frequency;
    Loads += Frequency * MI.mayLoad();
    Stores += Frequency * MI.mayStore();
    Copies += Frequency * MI.isCopy();
    bool Spill = false, Reload = false;
    for (const llvm::MachineMemOperand *Access : MI.memoperands())
      if (spillSlot(*Access, *MI.getMF())) {
        Spill |= Access->isStore();
        Reload |= Access->isLoad();
      }
    Spills += Frequency * Spill;
    Reloads += Frequency * Reload;
  }
};

/// How often the profile saw a function called, if there is a profile.
inline std::optional<double> entryCount(const llvm::MachineFunction &MF) {
  if (auto Count = MF.getFunction().getEntryCount())
    return Count->getCount();
  return std::nullopt;
}

} // namespace compiler_opt

#endif // COMPILER_OPT_RESULTS_H
