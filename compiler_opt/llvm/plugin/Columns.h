// Which physical register each column of a decision stands for.

#ifndef COMPILER_OPT_COLUMNS_H
#define COMPILER_OPT_COLUMNS_H

#include "Internals.h"
#include "llvm/ADT/STLExtras.h"

namespace compiler_opt {

class Columns {
public:
  /// Gives the first registers of \p Order a column each, of \p Count in all.
  Columns(const internals::AllocationOrder &Order, size_t Count)
      : Full(Order), Kept(Order) {
    // The last column evicts nothing. A hint that is given twice has two.
    size_t Limit = Count - 1;
    Kept.Hints.truncate(std::min(Limit, Full.Hints.size()));
    Registers.assign(Kept.Hints.begin(), Kept.Hints.end());
    for (Kept.End = 0; Kept.End < Full.End; ++Kept.End) {
      llvm::MCPhysReg Register = Full.Order[Kept.End];
      if (llvm::is_contained(Kept.Hints, Register))
        continue;
      if (Registers.size() == Limit)
        break;
      Registers.push_back(Register);
    }
    Registers.resize(Count);
  }

  /// No register stands for the last column, and for those that are unused.
  llvm::ArrayRef<llvm::MCRegister> registers() const { return Registers; }

  /// Returns \p Order, or a stand-in without the registers that have no column.
  /// The ML advisor of LLVM 22 would go on through those, past its arrays.
  const llvm::AllocationOrder &fit(const llvm::AllocationOrder &Order) const {
    if (Kept.End == Full.End && Kept.Hints.size() == Full.Hints.size())
      return Order;
    Full.checkEquals(Order);
    return Kept.asReal();
  }

private:
  const internals::AllocationOrder Full;
  internals::AllocationOrder Kept;
  llvm::SmallVector<llvm::MCRegister, 33> Registers;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_COLUMNS_H
