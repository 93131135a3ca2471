// An eviction advisor that puts each decision to the session.

#ifndef COMPILER_OPT_ADVISOR_H
#define COMPILER_OPT_ADVISOR_H

#include "Columns.h"
#include "Instructions.h"
#include "Session.h"
#include "StateReader.h"
#include "llvm/CodeGen/LiveRegMatrix.h"

namespace compiler_opt {

class Advisor final : public llvm::RegAllocEvictionAdvisor {
public:
  Advisor(const llvm::MachineFunction &MF,
          const llvm::MachineBlockFrequencyInfo &Frequencies,
          const llvm::MachineLoopInfo &Loops,
          std::unique_ptr<RegAllocEvictionAdvisor> Default,
          std::unique_ptr<RegAllocEvictionAdvisor> Observer,
          StateReader &Reader, Session &Ours)
      : RegAllocEvictionAdvisor(MF, internals::asAllocator(*Default)),
        Heuristic(std::move(Default)), Observer(std::move(Observer)),
        Reader(Reader), Ours(Ours),
        Instructions(*MRI, *LIS, Frequencies, Loops) {
    Ours.beginFunction({MF, *LIS, *VRM, RegClassInfo, Frequencies, Loops});
    if (int Percent = Ours.calleeSavedCost())
      internals::AllocatorEnd::after(RegClassInfo, RegCosts).CalleeSavedCost =
          llvm::BlockFrequency(llvm::SaturatingMultiply<uint64_t>(
              Frequencies.getEntryFreq().getFrequency() / 100, Percent));
  }

  bool
  canEvictHintInterference(const llvm::LiveInterval &Range,
                           llvm::MCRegister Hint,
                           const llvm::SmallVirtRegSet &Fixed) const override {
    return Heuristic->canEvictHintInterference(Range, Hint, Fixed);
  }

  llvm::MCRegister tryFindEvictionCandidate(
      const llvm::LiveInterval &Range, const llvm::AllocationOrder &Order,
      uint8_t CostLimit, const llvm::SmallVirtRegSet &Fixed) const override {
    std::optional<llvm::MCRegister> Chosen;
    auto Choice = [&] {
      if (!Chosen)
        Chosen =
            Heuristic->tryFindEvictionCandidate(Range, Order, CostLimit, Fixed);
      return *Chosen;
    };
    if (!Ours.attends(Range.reg()))
      return Choice();

    Columns Layout({Range.reg(), *VRM, *Matrix, RegClassInfo},
                   Reader.columns());
    llvm::ArrayRef<llvm::MCRegister> Registers = Layout.registers();
    llvm::MCRegister Echo;
    std::optional<int64_t> Told;
    Answer Given;
    Reader.exchange(
        [&] {
          Echo = Observer->tryFindEvictionCandidate(Range, Layout.fit(Order),
                                                    CostLimit, Fixed);
        },
        [&] { return *(Told = decide(Range, Registers, Choice, Given)); });
    if (Told && Echo != Registers[*Told])
      fail("this LLVM orders its columns differently from the plugin");
    if (!Told && Choice())
      Ours.noteUnobserved();
    int32_t Column = Ours.tryOut(Given);
    return Column == Answer::Heuristic ? Choice() : Registers[Column];
  }

private:
  static constexpr int32_t NoLabel = -1;

  bool isLegal(size_t Column) const {
    return Reader.state().front().at<int64_t>(Column);
  }

  /// Sets \p Given, and returns a column for the ML advisor, which needs a
  /// legal one even if the heuristic's register has none.
  int64_t decide(const llvm::LiveInterval &Range,
                 llvm::ArrayRef<llvm::MCRegister> Registers,
                 llvm::function_ref<llvm::MCRegister()> Choice,
                 Answer &Given) const {
    auto Label = [&]() -> int32_t {
      for (auto [Column, Register] : llvm::enumerate(Registers))
        if (isLegal(Column) && Register == Choice())
          return Column;
      return NoLabel;
    };
    Read.Counts.clear();
    auto ReadOnce = [&]() -> const UseDefs & {
      if (Read.Counts.empty())
        readColumns(Range, Registers);
      return Read;
    };
    auto Occupants = [&](llvm::MCRegister R) { return occupants(R, Range); };
    Given = Ours.decide({MF, Range.reg(), Registers, Ours.step(),
                         Reader.state(), Label, ReadOnce, Occupants});
    int32_t Column = Given.Column == Answer::Heuristic ? Label() : Given.Column;
    for (size_t Last = Registers.size(); Column == NoLabel;)
      if (isLegal(--Last))
        Column = Last;
    return Column;
  }

  void readColumns(const llvm::LiveInterval &Range,
                   llvm::ArrayRef<llvm::MCRegister> Registers) const {
    Read.Instructions.clear();
    for (auto [Column, Register] : llvm::enumerate(Registers)) {
      if (!isLegal(Column))
        Instructions.addColumn({}, Read);
      else if (Register)
        Instructions.addColumn(occupants(Register, Range), Read);
      else
        Instructions.addColumn(Range.reg(), Read);
    }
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
  StateReader &Reader;
  Session &Ours;
  const InstructionReader Instructions;
  /// The current decision's, kept to reuse its memory.
  mutable UseDefs Read;
};

class AdvisorProvider final : public llvm::RegAllocEvictionAdvisorProvider {
public:
  AdvisorProvider(llvm::LLVMContext &Context,
                  RegAllocEvictionAdvisorProvider &Defaults, Session &Ours)
      : RegAllocEvictionAdvisorProvider(AdvisorMode::Default, Context),
        Defaults(Defaults),
        Observers(llvm::createReleaseModeAdvisorProvider(Context)),
        Reader(StateReader::attach(Observers.get(), Context)), Ours(Ours) {}

  std::unique_ptr<llvm::RegAllocEvictionAdvisor>
  getAdvisor(const llvm::MachineFunction &MF, const llvm::RAGreedy &RA,
             llvm::MachineBlockFrequencyInfo *Frequencies,
             llvm::MachineLoopInfo *Loops) override {
    auto Default = Defaults.getAdvisor(MF, RA, Frequencies, Loops);
    if (Ours.isDevice())
      return Default;
    return std::make_unique<Advisor>(
        MF, *Frequencies, *Loops, std::move(Default),
        Observers->getAdvisor(MF, RA, Frequencies, Loops), Reader, Ours);
  }

private:
  RegAllocEvictionAdvisorProvider &Defaults;
  const std::unique_ptr<RegAllocEvictionAdvisorProvider> Observers;
  StateReader &Reader;
  Session &Ours;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_ADVISOR_H
