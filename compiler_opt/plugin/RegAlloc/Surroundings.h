// Works out the context of each access to a live range: its block and operands,
// and what the range has lived through on the paths from its previous accesses.

#ifndef COMPILER_OPT_REGALLOC_SURROUNDINGS_H
#define COMPILER_OPT_REGALLOC_SURROUNDINGS_H

#include "../Core/Operands.h"
#include "Pressure.h"

namespace compiler_opt {

/// Reads a function before its allocation.
class Surroundings {
public:
  Surroundings(const Allocator &State, const Pressure &Around)
      : State(State), Around(Around), Others(State.MF, State.LIS) {
    Blocks.resize(State.MF.getNumBlockIDs());
    Calls.push_back(0);
    for (const llvm::MachineBasicBlock &Block : State.MF) {
      const size_t First = Calls.size() - 1;
      for (const llvm::MachineInstr &MI : Block)
        if (!MI.isDebugOrPseudoInstr())
          Calls.push_back(Calls.back() + MI.isCall());
      Blocks[Block.getNumber()] = {First, Calls.size() - 1};
    }
  }

  /// Returns the context of the first of \p All, the accesses of \p Range.
  std::vector<InstructionContext>
  of(llvm::Register Range, const InstructionReader::Accesses &All) const {
    const llvm::ArrayRef<float> Loads = Around.loads(Range);
    std::vector<size_t> Places;
    for (const auto &[Index, Id, MI] : All)
      Places.push_back(Around.place(Index));
    std::vector<InstructionContext> Rows;
    for (auto [Place, Access] : llvm::zip(Places, All)) {
      if (Rows.size() == InstructionReader::MaxInstructions)
        break;
      const llvm::MachineInstr &MI = *std::get<2>(Access);
      const llvm::MachineBasicBlock &Block = *MI.getParent();
      const auto [First, End] = Blocks[Block.getNumber()];
      Rows.push_back({Loads[Place], Loads[Place], float(First) / Loads.size(),
                      0, int32_t(End - First), int32_t(Block.pred_size()),
                      int32_t(Block.succ_size()), Calls[End] - Calls[First]});
      Others.read(MI, Range, Rows.back());
      if (MI.readsVirtualRegister(Range))
        walkBack(Range, Places, Block, Place, Rows.back());
    }
    return Rows;
  }

private:
  using Stretch = std::pair<size_t, size_t>;

  /// Adds to \p Row what lies on any path to \p Place from another of the
  /// \p Accesses.
  void walkBack(llvm::Register Range, llvm::ArrayRef<size_t> Accesses,
                const llvm::MachineBasicBlock &Start, size_t Place,
                InstructionContext &Row) const {
    const llvm::ArrayRef<float> Loads = Around.loads(Range);
    llvm::SmallPtrSet<const llvm::MachineBasicBlock *, 16> Seen;
    llvm::SmallVector<std::pair<const llvm::MachineBasicBlock *, size_t>>
        Waiting = {{&Start, Place}};
    while (!Waiting.empty()) {
      const auto [Block, End] = Waiting.pop_back_val();
      size_t First = Blocks[Block->getNumber()].first;
      const size_t *Next = llvm::lower_bound(Accesses, End);
      if (Next != Accesses.begin() && Next[-1] >= First)
        First = Next[-1];
      else
        for (const llvm::MachineBasicBlock *Before : Block->predecessors())
          if (Seen.insert(Before).second &&
              State.LIS.isLiveOutOfMBB(State.LIS.getInterval(Range), Before))
            Waiting.push_back({Before, Blocks[Before->getNumber()].second});
      Row.Calls += Calls[End] - Calls[First];
      for (float Load : Loads.slice(First, End - First))
        Row.PeakPressure = std::max(Row.PeakPressure, Load);
    }
  }

  const Allocator &State;
  const Pressure &Around;
  const Operands Others;
  /// The places of each block's instructions.
  std::vector<Stretch> Blocks;
  /// How many there are before each place.
  std::vector<int32_t> Calls;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_REGALLOC_SURROUNDINGS_H
