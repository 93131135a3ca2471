// The named numbers that describe a function once it has its registers.
// docs/measuring.md defines them.

#ifndef COMPILER_OPT_CORE_COST_H
#define COMPILER_OPT_CORE_COST_H

#include "llvm/CodeGen/MachineBlockFrequencyInfo.h"
#include "llvm/CodeGen/MachineFrameInfo.h"
#include "llvm/CodeGen/MachineFunction.h"
#include "llvm/CodeGen/PseudoSourceValue.h"
#include "llvm/IR/Function.h"
#include "llvm/Support/JSON.h"

namespace compiler_opt {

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

  llvm::json::Object results() const {
    return llvm::json::Object{
        {"cost", total()},  {"instructions", Instructions},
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

/// What a trial's report says of its cost.
struct Outcome {
  llvm::json::Value Results = nullptr;
  double Cost, Instructions;
};

inline bool fromJSON(const llvm::json::Value &Value, Outcome &Out,
                     llvm::json::Path Path) {
  const llvm::json::Object *Report = Value.getAsObject();
  if (const auto *Results = Report ? Report->get("results") : nullptr)
    Out.Results = *Results;
  llvm::json::ObjectMapper Fields(Out.Results, Path);
  return Fields && Fields.map("cost", Out.Cost) &&
         Fields.map("instructions", Out.Instructions);
}

} // namespace compiler_opt

#endif // COMPILER_OPT_CORE_COST_H
