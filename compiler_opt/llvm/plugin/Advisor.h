// An eviction advisor that puts each decision to the session.

#ifndef COMPILER_OPT_ADVISOR_H
#define COMPILER_OPT_ADVISOR_H

#include "Columns.h"
#include "Instructions.h"
#include "Session.h"
#include "llvm/CodeGen/RegAllocEvictionAdvisor.h"

namespace llvm {
extern cl::opt<unsigned> EvictInterferenceCutoff;
} // namespace llvm

namespace compiler_opt {

class Advisor final : public llvm::RegAllocEvictionAdvisor {
public:
  Advisor(const llvm::MachineFunction &MF, const llvm::RAGreedy &RA,
          const llvm::MachineBlockFrequencyInfo &Frequencies,
          const llvm::MachineLoopInfo &Loops,
          std::unique_ptr<RegAllocEvictionAdvisor> Observer, Session &Ours)
      : RegAllocEvictionAdvisor(MF, RA),
        Heuristic(std::make_unique<llvm::DefaultEvictionAdvisor>(MF, RA)),
        Observer(std::move(Observer)), Ours(Ours),
        Instructions(*MRI, *LIS, Frequencies, Loops) {}

  bool
  canEvictHintInterference(const llvm::LiveInterval &Range,
                           llvm::MCRegister Hint,
                           const llvm::SmallVirtRegSet &Fixed) const override {
    return Heuristic->canEvictHintInterference(Range, Hint, Fixed);
  }

  llvm::MCRegister tryFindEvictionCandidate(
      const llvm::LiveInterval &Range, const llvm::AllocationOrder &Order,
      uint8_t CostLimit, const llvm::SmallVirtRegSet &Fixed) const override {
    llvm::MCRegister Choice =
        Heuristic->tryFindEvictionCandidate(Range, Order, CostLimit, Fixed);
    if (Ours.isUnattended())
      return Choice;

    StateChannel &Channel = Ours.channel();
    Columns Layout(Range.reg(), Channel.columns() - 1, *VRM, *Matrix,
                   RegClassInfo);
    // No register stands for the last column, and for those that are unused.
    llvm::SmallVector<llvm::MCRegister, 33> Registers(Layout.registers());
    Registers.resize(Channel.columns());

    llvm::MCRegister Echo;
    std::optional<int64_t> Told;
    Answer Given;
    Channel.exchange(
        [&] {
          Echo = Observer->tryFindEvictionCandidate(Range, Layout.fit(Order),
                                                    CostLimit, Fixed);
        },
        [&](llvm::ArrayRef<Tensor> State, const Tensor &Mask) {
          Told = decide(Range, Registers, Choice, State, Mask, Given);
          return *Told;
        });
    if (Told && Echo != Registers[*Told])
      fail("this LLVM orders its columns differently from the plugin");
    if (!Told && Choice)
      Ours.noteUnobserved();
    int32_t Column = Ours.tryOut(Given);
    return Column == Answer::Heuristic ? Choice : Registers[Column];
  }

private:
  static constexpr int32_t NoLabel = -1;

  /// Sets \p Given, and returns a column for the ML advisor, which needs a
  /// legal one even if the heuristic's register has none.
  int64_t decide(const llvm::LiveInterval &Range,
                 llvm::ArrayRef<llvm::MCRegister> Registers,
                 llvm::MCRegister Choice, llvm::ArrayRef<Tensor> State,
                 const Tensor &Mask, Answer &Given) const {
    bool NeedsInstructions = Ours.beginDecision(MF, State);
    int32_t Label = NoLabel, LastLegal = NoLabel;
    UseDefs Columns;
    for (auto [Column, Register] : llvm::enumerate(Registers)) {
      bool IsLegal = Mask.at<int64_t>(Column);
      if (!IsLegal || !NeedsInstructions)
        Instructions.addColumn({}, Columns);
      else if (Register)
        Instructions.addColumn(occupants(Register, Range), Columns);
      else
        Instructions.addColumn(Range.reg(), Columns);
      if (IsLegal)
        LastLegal = Column;
      if (IsLegal && Label == NoLabel && Register == Choice)
        Label = Column;
    }
    Given = Ours.decide(Label, State, Mask, Columns);
    if (Given.Column != Answer::Heuristic)
      return Given.Column;
    return Label == NoLabel ? LastLegal : Label;
  }

  /// Returns the ranges that giving \p Register to \p Range would evict.
  llvm::SmallVector<llvm::Register>
  occupants(llvm::MCRegister Register, const llvm::LiveInterval &Range) const {
    llvm::SmallVector<llvm::Register> Found;
    for (llvm::MCRegUnit Unit : TRI->regunits(Register))
      for (const llvm::LiveInterval *Other :
           Matrix->query(Range, Unit)
               .interferingVRegs(llvm::EvictInterferenceCutoff))
        if (!llvm::is_contained(Found, Other->reg()))
          Found.push_back(Other->reg());
    return Found;
  }

  const std::unique_ptr<RegAllocEvictionAdvisor> Heuristic;
  /// LLVM's ML advisor. It only computes the state; its choice is ours.
  const std::unique_ptr<RegAllocEvictionAdvisor> Observer;
  Session &Ours;
  const InstructionReader Instructions;
};

class AdvisorProvider final : public llvm::RegAllocEvictionAdvisorProvider {
public:
  AdvisorProvider(llvm::LLVMContext &Context, Session &Ours)
      : RegAllocEvictionAdvisorProvider(AdvisorMode::Default, Context),
        Observers(llvm::createReleaseModeAdvisorProvider(Context)), Ours(Ours) {
  }

  std::unique_ptr<llvm::RegAllocEvictionAdvisor>
  getAdvisor(const llvm::MachineFunction &MF, const llvm::RAGreedy &RA,
             llvm::MachineBlockFrequencyInfo *Frequencies,
             llvm::MachineLoopInfo *Loops) override {
    std::unique_ptr<llvm::RegAllocEvictionAdvisor> Observer;
    Ours.channel().beginFunction(
        [&] { Observer = Observers->getAdvisor(MF, RA, Frequencies, Loops); });
    return std::make_unique<Advisor>(MF, RA, *Frequencies, *Loops,
                                     std::move(Observer), Ours);
  }

private:
  const std::unique_ptr<RegAllocEvictionAdvisorProvider> Observers;
  Session &Ours;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_ADVISOR_H
