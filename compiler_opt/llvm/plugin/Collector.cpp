// A clang plugin that logs eviction decisions to the file COMPILER_OPT_LOG, and
// takes them from a policy on the socket COMPILER_OPT_HOST. Either environment
// variable may be unset. Without a policy, it changes no decision.

#include "Advisor.h"
#include "Session.h"
#include "llvm/CodeGen/MachineFunctionPass.h"
#include "llvm/CodeGen/Passes.h"
#include "llvm/CodeGen/TargetPassConfig.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/Target/RegisterTargetPassConfigCallback.h"

namespace llvm {
// libLLVM exports these, but their header is not installed. The class is a few
// doubles; spare room keeps it safe if a later LLVM counts something more.
class RegAllocScore {
  [[maybe_unused]] double Counts[32];

public:
  double getScore() const;
};
RegAllocScore calculateRegAllocScore(const MachineFunction &,
                                     const MachineBlockFrequencyInfo &);
} // namespace llvm

using namespace llvm;

namespace compiler_opt {
namespace {

/// Takes the place of LLVM's analysis, so the allocator asks our provider.
class Analysis final : public RegAllocEvictionAdvisorAnalysisLegacy {
public:
  explicit Analysis(const TargetMachine &TM)
      : RegAllocEvictionAdvisorAnalysisLegacy(AdvisorMode::Default),
        Optimizes(TM.getOptLevel() != CodeGenOptLevel::None), Ours(TM) {}

  bool doInitialization(Module &M) override {
    Provider = std::make_unique<AdvisorProvider>(M.getContext(), Ours);
    return false;
  }

  bool doFinalization(Module &M) override {
    // Bitcode that was made at -O0 is marked so, whatever the flags are now.
    auto Bodies = count_if(M, std::not_fn(&Function::isDeclaration));
    auto Marked = count_if(M, std::mem_fn(&Function::hasOptNone));
    Ours.endModule(/*Unoptimized=*/!Optimizes || 2 * Marked > Bodies);
    Provider.reset();
    return false;
  }

  Session &session() { return Ours; }

private:
  const bool Optimizes;
  Session Ours;
};

/// Scores a function once it has its registers.
class Scorer final : public MachineFunctionPass {
public:
  static char ID;
  Scorer() : MachineFunctionPass(ID) {}

  void getAnalysisUsage(AnalysisUsage &AU) const override {
    AU.setPreservesAll();
    AU.addRequired<RegAllocEvictionAdvisorAnalysisLegacy>();
    AU.addRequired<MachineBlockFrequencyInfoWrapperPass>();
    MachineFunctionPass::getAnalysisUsage(AU);
  }

  bool runOnMachineFunction(MachineFunction &MF) override {
    Session &Ours = static_cast<Analysis &>(
                        getAnalysis<RegAllocEvictionAdvisorAnalysisLegacy>())
                        .session();
    // RISC-V allocates in two rounds, and virtual registers outlive the first.
    if (Ours.hasDecisions() && !MF.getRegInfo().getNumVirtRegs()) {
      auto &Frequencies =
          getAnalysis<MachineBlockFrequencyInfoWrapperPass>().getMBFI();
      Ours.endFunction(MF, calculateRegAllocScore(MF, Frequencies).getScore());
    }
    return false;
  }
};

char Scorer::ID = 0;
RegisterPass<Scorer> ScorerRegistration("compiler-opt-score",
                                        "Score register allocation");

RegisterTargetPassConfigCallback Hook([](TargetMachine &TM, PassManagerBase &PM,
                                         TargetPassConfig *Config) {
  if (Session::isWanted()) {
    PM.add(new Analysis(TM));
    Config->insertPass(&VirtRegRewriterID, &Scorer::ID);
  }
});

} // namespace
} // namespace compiler_opt
