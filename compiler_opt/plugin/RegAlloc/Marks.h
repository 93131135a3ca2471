// Makes a program note which live ranges it executes. marks.py reads the notes.

#ifndef COMPILER_OPT_REGALLOC_MARKS_H
#define COMPILER_OPT_REGALLOC_MARKS_H

#include "llvm/CodeGen/MachineInstrBuilder.h"
#include "llvm/CodeGen/TargetInstrInfo.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/Support/xxhash.h"

namespace compiler_opt {

using RangesByBlock =
    llvm::DenseMap<const llvm::MachineBasicBlock *, std::vector<unsigned>>;

/// Gives each block a line of text, and a store that turns the line's first
/// byte from 0 to 1. It is for x86-64, where that needs no register.
inline void addMarks(llvm::MachineFunction &MF, llvm::StringRef Fingerprint,
                     const RangesByBlock &Defined) {
  for (llvm::MachineBasicBlock &Block : MF) {
    std::string Text;
    llvm::raw_string_ostream Out(Text);
    // With the ?, the linker drops the line along with a function's duplicate.
    Out << ".pushsection compiler_opt_marks,\"aw?\",@progbits\n9: .ascii \"0 "
        << llvm::xxh3_64bits(MF.getName()) << ':' << Fingerprint;
    for (unsigned Number : Defined.lookup(&Block))
      Out << ' ' << Number;
    Out << "\\n\"\n.popsection\nmovb $$49, 9b(%rip)";
    llvm::BuildMI(
        Block, Block.SkipPHIsLabelsAndDebug(Block.begin()), llvm::DebugLoc(),
        MF.getSubtarget().getInstrInfo()->get(llvm::TargetOpcode::INLINEASM))
        .addExternalSymbol(MF.createExternalSymbolName(Text))
        .addImm(llvm::InlineAsm::Extra_HasSideEffects);
  }
}

} // namespace compiler_opt

#endif // COMPILER_OPT_REGALLOC_MARKS_H
