// Finds the variable of the source that each virtual register holds.

#ifndef COMPILER_OPT_CORE_VARIABLES_H
#define COMPILER_OPT_CORE_VARIABLES_H

#include "llvm/BinaryFormat/Dwarf.h"
#include "llvm/CodeGen/MachineFunction.h"
#include "llvm/CodeGen/TargetRegisterInfo.h"
#include "llvm/CodeGen/TargetSubtargetInfo.h"
#include "llvm/IR/DebugInfoMetadata.h"

namespace compiler_opt {

class Variables {
public:
  Variables() = default;

  /// Reads \p MF before the allocator's analyses remove its debug instructions.
  explicit Variables(const llvm::MachineFunction &MF) {
    if (!MF.getFunction().getSubprogram())
      return;
    // A debug instruction names a register, or the operand that made a value.
    llvm::DenseMap<Operand, llvm::Register> Made;
    for (const auto &[Number, Phi] : MF.DebugPHIPositions)
      Made[{Number, 0}] = Phi.Reg;
    for (const llvm::MachineBasicBlock &Block : MF)
      for (const llvm::MachineInstr &MI : Block) {
        if (MI.isDebugPHI() && MI.getOperand(0).isReg())
          Made[{MI.getOperand(1).getImm(), 0}] =
              holder(MI.getOperand(0).getReg(), &Block.front());
        if (unsigned Number = MI.peekDebugInstrNum())
          for (const llvm::MachineOperand &Def : MI.all_defs())
            Made[{Number, Def.getOperandNo()}] =
                holder(Def.getReg(), MI.getNextNode());
      }
    llvm::DenseMap<Operand, Operand> Replaced;
    for (const auto &Substitution : MF.DebugValueSubstitutions)
      Replaced[Substitution.Src] = Substitution.Dest;

    for (const llvm::MachineBasicBlock &Block : MF)
      for (const llvm::MachineInstr &MI : Block) {
        if (!isWholeValue(MI))
          continue;
        const llvm::MachineOperand &Value = MI.getDebugOperand(0);
        if (Value.isReg())
          note(holder(Value.getReg(), &Block.front()), MI);
        if (!Value.isDbgInstrRef())
          continue;
        Operand Source(Value.getInstrRefInstrIndex(),
                       Value.getInstrRefOpIndex());
        while (Replaced.contains(Source))
          Source = Replaced[Source];
        note(Made.lookup(Source), MI);
      }
  }

  /// Is null for a temporary, and without debug information.
  const llvm::DILocalVariable *in(llvm::Register Range) const {
    return Found.lookup(Range).first;
  }

  /// The values of a trace's `variable_type`.
  enum Kind : int32_t { Other, Pointer, Signed, Unsigned, FloatingPoint };

  static Kind kindOf(const llvm::DIType *Type) {
    using namespace llvm::dwarf;
    if (const auto *Derived = llvm::dyn_cast_or_null<llvm::DIDerivedType>(Type))
      switch (Derived->getTag()) {
      case DW_TAG_pointer_type:
      case DW_TAG_reference_type:
      case DW_TAG_rvalue_reference_type:
        return Pointer;
      case DW_TAG_ptr_to_member_type:
        return Other;
      default: // A typedef or a qualifier.
        return kindOf(Derived->getBaseType());
      }
    const auto *Basic = llvm::dyn_cast_or_null<llvm::DIBasicType>(Type);
    switch (Basic ? Basic->getEncoding() : 0) {
    case DW_ATE_signed:
    case DW_ATE_signed_char:
      return Signed;
    case DW_ATE_unsigned:
    case DW_ATE_unsigned_char:
      return Unsigned;
    case DW_ATE_float:
      return FloatingPoint;
    default:
      return Other;
    }
  }

private:
  using Operand = std::pair<unsigned, unsigned>;

  /// Leaves out a variable that is in memory, or is computed from the register.
  static bool isWholeValue(const llvm::MachineInstr &MI) {
    return MI.isDebugValueLike() && MI.getNumDebugOperands() == 1 &&
           !MI.isIndirectDebugValue() &&
           llvm::all_of(MI.getDebugExpression()->expr_ops(), [](auto Step) {
             using namespace llvm::dwarf;
             return llvm::is_contained({DW_OP_LLVM_arg, DW_OP_LLVM_convert,
                                        DW_OP_LLVM_fragment, DW_OP_stack_value},
                                       Step.getOp());
           });
  }

  /// An argument or a call's result comes in a physical register. This returns
  /// the virtual one that it is copied to, from \p MI on.
  static llvm::Register holder(llvm::Register Value,
                               const llvm::MachineInstr *MI) {
    for (; MI && Value.isPhysical(); MI = MI->getNextNode()) {
      const auto *TRI = MI->getMF()->getSubtarget().getRegisterInfo();
      if (MI->isCopy() && MI->getOperand(0).getReg().isVirtual() &&
          TRI->regsOverlap(MI->getOperand(1).getReg(), Value))
        return MI->getOperand(0).getReg();
      if (MI->modifiesRegister(Value, TRI))
        break;
    }
    return Value;
  }

  /// Of several variables in one register, it keeps the first of those that
  /// were inlined least.
  void note(llvm::Register Range, const llvm::MachineInstr &MI) {
    if (!Range.isVirtual() || MI.getDebugVariable()->getName().empty())
      return;
    unsigned Depth = 0;
    for (const llvm::DILocation *At = MI.getDebugLoc(); At;
         At = At->getInlinedAt())
      ++Depth;
    auto &[Variable, Least] = Found[Range];
    if (!Variable || Depth < Least) {
      Variable = MI.getDebugVariable();
      Least = Depth;
    }
  }

  llvm::DenseMap<llvm::Register,
                 std::pair<const llvm::DILocalVariable *, unsigned>>
      Found;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_CORE_VARIABLES_H
