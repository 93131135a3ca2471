// The instructions that use or define some live ranges, as an encoder reads
// them. docs/trace_format.md defines the features.

#ifndef COMPILER_OPT_INSTRUCTIONS_H
#define COMPILER_OPT_INSTRUCTIONS_H

#include "llvm/ADT/STLExtras.h"
#include "llvm/CodeGen/CalcSpillWeights.h"
#include "llvm/CodeGen/LiveIntervals.h"
#include "llvm/CodeGen/MachineBlockFrequencyInfo.h"
#include "llvm/CodeGen/MachineLoopInfo.h"
#include "llvm/CodeGen/MachineRegisterInfo.h"
#include <vector>

namespace compiler_opt {

/// A function's symbol, without the hash of its module that ThinLTO may add.
inline llvm::StringRef stableName(const llvm::MachineFunction &MF) {
  return MF.getName().split(".llvm.").first;
}

/// Counts a function's instructions, alike with debug information and without.
inline size_t sizeOf(const llvm::MachineFunction &MF) {
  size_t Size = 0;
  for (const llvm::MachineBasicBlock &Block : MF)
    for (const llvm::MachineInstr &MI : Block)
      Size += !MI.isDebugOrPseudoInstr();
  return Size;
}

/// The encoder's cache compares these by their bytes, so they have no gaps.
struct Instruction {
  int32_t Opcode, Distance, OperandIndex, LoopDepth;
  float Frequency;
  int32_t Read, Write, IsUse, IsDef, IsImplicit, IsIndVarUpdate, IsHint;

  /// Calls \p Visit with each field's name and value, in the order above.
  template <typename Visitor> void visit(Visitor Visit) const {
    Visit("use_def_opcode", Opcode);
    Visit("use_def_distance", Distance);
    Visit("use_def_operand_index", OperandIndex);
    Visit("use_def_loop_depth", LoopDepth);
    Visit("use_def_freq", Frequency);
    Visit("use_def_read", Read);
    Visit("use_def_write", Write);
    Visit("use_def_is_use", IsUse);
    Visit("use_def_is_def", IsDef);
    Visit("use_def_is_implicit", IsImplicit);
    Visit("use_def_is_ind_var_update", IsIndVarUpdate);
    Visit("use_def_is_hint", IsHint);
  }
};

/// Several sequences of instructions, end to end.
struct Sequences {
  std::vector<int32_t> Counts;
  std::vector<Instruction> Instructions;
};

class InstructionReader {
public:
  static constexpr size_t MaxInstructions = 64;

  InstructionReader(const llvm::MachineRegisterInfo &MRI,
                    const llvm::LiveIntervals &LIS,
                    const llvm::MachineBlockFrequencyInfo &Frequencies,
                    const llvm::MachineLoopInfo &Loops)
      : MRI(MRI), LIS(LIS), Frequencies(Frequencies), Loops(Loops) {}

  /// Adds a sequence of the first instructions that use or define any of
  /// \p Ranges. One that touches two of the ranges appears once for each.
  void add(llvm::ArrayRef<llvm::Register> Ranges, Sequences &Out) const {
    llvm::SmallVector<Access, MaxInstructions> Accesses;
    for (llvm::Register Range : Ranges)
      for (const llvm::MachineInstr &MI : MRI.reg_nodbg_instructions(Range))
        Accesses.push_back({LIS.getInstructionIndex(MI), Range.id(), &MI});
    llvm::sort(Accesses);
    Accesses.erase(llvm::unique(Accesses), Accesses.end());
    Accesses.truncate(std::min(Accesses.size(), MaxInstructions));

    Out.Counts.push_back(Accesses.size());
    llvm::SlotIndex Previous;
    for (const auto &[Index, Range, MI] : Accesses) {
      Instruction &Row = Out.Instructions.emplace_back();
      Row.Distance = Previous ? Previous.getApproxInstrDistance(Index) : 0;
      Previous = Index;
      readOperands(*MI, Range, Row);
      readInstruction(*MI, Range, Row);
    }
  }

private:
  using Access =
      std::tuple<llvm::SlotIndex, unsigned, const llvm::MachineInstr *>;

  void readOperands(const llvm::MachineInstr &MI, llvm::Register Range,
                    Instruction &Row) const {
    llvm::SmallVector<unsigned, 4> Operands;
    auto [Reads, Writes] = MI.readsWritesVirtualRegister(Range, &Operands);
    auto Any = [&](bool (llvm::MachineOperand::*Is)() const) {
      return llvm::any_of(Operands,
                          [&](unsigned I) { return (MI.getOperand(I).*Is)(); });
    };
    Row.Read = Reads;
    Row.Write = Writes;
    Row.IsUse = Any(&llvm::MachineOperand::isUse);
    Row.IsDef = Any(&llvm::MachineOperand::isDef);
    Row.IsImplicit = Any(&llvm::MachineOperand::isImplicit);
    Row.OperandIndex = Operands.front();

    const llvm::MachineBasicBlock *Block = MI.getParent();
    const llvm::MachineLoop *Loop = Loops.getLoopFor(Block);
    Row.IsIndVarUpdate = Writes && Loop && Loop->isLoopExiting(Block) &&
                         LIS.isLiveOutOfMBB(LIS.getInterval(Range), Block);
  }

  void readInstruction(const llvm::MachineInstr &MI, llvm::Register Range,
                       Instruction &Row) const {
    Row.Opcode = MI.getOpcode();
    Row.IsHint =
        MI.isCopy() && llvm::VirtRegAuxInfo::copyHint(
                           &MI, Range, *MRI.getTargetRegisterInfo(), MRI);
    Row.Frequency =
        Frequencies.getBlockFreqRelativeToEntryBlock(MI.getParent());
    Row.LoopDepth = Loops.getLoopDepth(MI.getParent());
  }

  const llvm::MachineRegisterInfo &MRI;
  const llvm::LiveIntervals &LIS;
  const llvm::MachineBlockFrequencyInfo &Frequencies;
  const llvm::MachineLoopInfo &Loops;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_INSTRUCTIONS_H
