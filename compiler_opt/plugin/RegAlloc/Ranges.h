// Names a function's live ranges, and the function itself, in a way that holds
// from one build to the next, with debug information or without.

#ifndef COMPILER_OPT_RANGES_H
#define COMPILER_OPT_RANGES_H

#include "llvm/ADT/StringExtras.h"
#include "llvm/CodeGen/MachineBlockFrequencyInfo.h"
#include "llvm/CodeGen/MachineFunction.h"
#include "llvm/CodeGen/MachineRegisterInfo.h"
#include "llvm/CodeGen/VirtRegMap.h"
#include "llvm/Support/xxhash.h"

namespace compiler_opt {

class Ranges {
public:
  /// Reads \p MF as it is before allocation.
  Ranges(const llvm::MachineFunction &MF,
         const llvm::MachineBlockFrequencyInfo &Frequencies,
         const llvm::VirtRegMap &VRM)
      : VRM(VRM) {
    std::vector<uint64_t> Words;
    for (const llvm::MachineBasicBlock &Block : MF) {
      Words.push_back(Frequencies.getBlockFreq(&Block).getFrequency());
      for (const llvm::MachineInstr &MI : Block) {
        if (MI.isDebugOrPseudoInstr())
          continue;
        Words.push_back(MI.getOpcode());
        for (const llvm::MachineOperand &Operand : MI.operands())
          Words.push_back(read(Operand));
      }
    }
    llvm::ArrayRef Bytes(reinterpret_cast<const uint8_t *>(Words.data()),
                         Words.size() * sizeof(uint64_t));
    Fingerprint = llvm::utohexstr(llvm::xxh3_64bits(Bytes), /*LowerCase=*/true,
                                  /*Width=*/16);
  }

  /// Changes with the function's instructions and with its profile.
  const std::string &fingerprint() const { return Fingerprint; }

  /// Ranges are numbered as they first appear. What the allocator splits off a
  /// range has that range's number.
  std::optional<unsigned> number(llvm::Register Range) const {
    auto Found = Numbers.find(VRM.getOriginal(Range));
    if (Found == Numbers.end())
      return std::nullopt;
    return Found->second;
  }

  llvm::ArrayRef<llvm::Register> byNumber() const { return Originals; }

private:
  uint64_t read(const llvm::MachineOperand &Operand) {
    if (Operand.isImm())
      return Operand.getImm();
    if (Operand.isMBB())
      return Operand.getMBB()->getNumber();
    // Names of globals are left out: they shift with other functions' edits.
    if (!Operand.isReg())
      return Operand.getType();
    llvm::Register Register = Operand.getReg();
    if (!Register.isVirtual())
      return Register.id();
    auto [Entry, IsNew] = Numbers.try_emplace(Register, Originals.size());
    if (IsNew)
      Originals.push_back(Register);
    return ~uint64_t(Entry->second);
  }

  const llvm::VirtRegMap &VRM;
  llvm::DenseMap<llvm::Register, unsigned> Numbers;
  std::vector<llvm::Register> Originals;
  std::string Fingerprint;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_RANGES_H
