// A pass plugin for clang and lld that takes the place of the register
// allocator's eviction advisor. Loader.cpp gives it a policy. Without one it
// changes no decision, and only logs them; see the variables in Session.h.

#include "Advisor.h"
#include "Bypasses.h"
#include "Priorities.h"
#include "Session.h"
#include "llvm/CodeGen/MachineFunctionPass.h"
#include "llvm/CodeGen/Passes.h"
#include "llvm/CodeGen/TargetPassConfig.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Target/RegisterTargetPassConfigCallback.h"
#include "llvm/TargetParser/Host.h"

using namespace llvm;

namespace compiler_opt {
namespace {

/// Set before any code is generated, and never destroyed.
Policy *Chosen = nullptr;

/// Tells the job of an offload compile that is for another target than its
/// host's. A policy is for the host; without one, assume that is this machine.
bool isForDevice(const Module &M, const Triple &Target) {
  // Clang sets the first flag for OpenMP's devices, and the second for HIP's.
  if (!M.getModuleFlag("openmp-device") &&
      !M.getModuleFlag("amdgpu_printf_kind") && !Target.isNVPTX() &&
      !Target.isSPIRV())
    return false;
  bool IsStated = Chosen && !Chosen->target().empty();
  Triple Host(IsStated ? Chosen->target().str() : sys::getProcessTriple());
  return Host.getArch() != Target.getArch();
}

/// Takes the place of LLVM's analysis, so the allocator asks our provider.
class Analysis final : public RegAllocEvictionAdvisorAnalysisLegacy {
public:
  explicit Analysis(const TargetMachine &TM)
      : RegAllocEvictionAdvisorAnalysisLegacy(AdvisorMode::Default), TM(TM) {}

  bool doInitialization(Module &M) override {
    bool Changed = bypasses::removeTripwire(M);
    // LLVM's own analysis is the one exported way to its heuristic.
    Stock.reset(static_cast<RegAllocEvictionAdvisorAnalysisLegacy *>(
        callDefaultCtor<RegAllocEvictionAdvisorAnalysisLegacy>()));
    if (Stock->getAdvisorMode() != AdvisorMode::Default)
      fail("-regalloc-enable-advisor names another advisor. Leave it out");
    Stock->doInitialization(M);
    const Triple &Target = TM.getTargetTriple();
    Ours.emplace(M, Target, Chosen, isForDevice(M, Target));
    Provider = std::make_unique<AdvisorProvider>(M.getContext(),
                                                 Stock->getProvider(), *Ours);
    return Changed;
  }

  bool doFinalization(Module &M) override {
    // Bitcode that was made at -O0 is marked so, whatever the flags are now.
    auto Bodies = count_if(M, std::not_fn(&Function::isDeclaration));
    auto Marked = count_if(M, std::mem_fn(&Function::hasOptNone));
    Ours->endModule(/*Unoptimized=*/TM.getOptLevel() == CodeGenOptLevel::None ||
                    2 * Marked > Bodies);
    Provider.reset();
    Ours.reset();
    return false;
  }

  Session &session() { return *Ours; }

private:
  const TargetMachine &TM;
  std::unique_ptr<RegAllocEvictionAdvisorAnalysisLegacy> Stock;
  std::optional<Session> Ours;
};

/// The same for the priority advisor.
class PriorityAnalysis final : public RegAllocPriorityAdvisorAnalysisLegacy {
public:
  /// \p Evictions is added first, and so has its session by the time we start.
  explicit PriorityAnalysis(Analysis &Evictions)
      : RegAllocPriorityAdvisorAnalysisLegacy(AdvisorMode::Default),
        Evictions(Evictions) {}

  bool doInitialization(Module &M) override {
    Stock.reset(static_cast<RegAllocPriorityAdvisorAnalysisLegacy *>(
        callDefaultCtor<RegAllocPriorityAdvisorAnalysisLegacy>()));
    Stock->doInitialization(M);
    Provider = std::make_unique<PriorityProvider>(Stock->getProvider(),
                                                  Evictions.session());
    return false;
  }

private:
  Analysis &Evictions;
  std::unique_ptr<RegAllocPriorityAdvisorAnalysisLegacy> Stock;
};

/// A pass that only shows the function to the session.
template <auto Visit> class Stop final : public MachineFunctionPass {
public:
  static inline char ID = 0;
  Stop() : MachineFunctionPass(ID) {}

  void getAnalysisUsage(AnalysisUsage &AU) const override {
    AU.setPreservesAll();
    AU.addRequired<RegAllocEvictionAdvisorAnalysisLegacy>();
    AU.addRequired<MachineBlockFrequencyInfoWrapperPass>();
    MachineFunctionPass::getAnalysisUsage(AU);
  }

  bool runOnMachineFunction(MachineFunction &MF) override {
    auto &Ours = getAnalysis<RegAllocEvictionAdvisorAnalysisLegacy>();
    (static_cast<Analysis &>(Ours).session().*
     Visit)(MF, getAnalysis<MachineBlockFrequencyInfoWrapperPass>().getMBFI());
    return false;
  }
};

using Assigned = Stop<&Session::afterAssignment>;
using Rewritten = Stop<&Session::afterRewriting>;
using Finished = Stop<&Session::afterPrologue>;
RegisterPass<Assigned> SitesPass("compiler-opt-sites", "Find allocation sites");
RegisterPass<Rewritten> ScorePass("compiler-opt-score", "Score the allocation");
RegisterPass<Finished> CostPass("compiler-opt-cost", "Measure the cost");

RegisterTargetPassConfigCallback Hook([](TargetMachine &TM, PassManagerBase &PM,
                                         TargetPassConfig *Config) {
  const Requests Asks;
  auto *Evictions = new Analysis(TM);
  PM.add(Evictions);
  const bool Plans = Chosen && Chosen->rangeSettings();
  if (Asks.Tuner || Plans || (Chosen && Chosen->hasPlans()))
    PM.add(new PriorityAnalysis(*Evictions));
  if (Asks.Tuner)
    Config->insertPass(&RAGreedyLegacyID, &Assigned::ID);
  Config->insertPass(&VirtRegRewriterID, &Rewritten::ID);
  if ((Asks.wantResults() || Plans) &&
      TM.getOptLevel() != CodeGenOptLevel::None)
    Config->insertPass(&PrologEpilogCodeInserterID, &Finished::ID);
});

/// Tells `compare` and `tune` that the link needs the plugin too.
void watchForLTO(PassBuilder &Builder) {
  Builder.registerOptimizerLastEPCallback(
      [](auto &, auto, ThinOrFullLTOPhase Phase) {
        const char *Mark = Requests().LTOMark;
        if (Mark && (Phase == ThinOrFullLTOPhase::ThinLTOPreLink ||
                     Phase == ThinOrFullLTOPhase::FullLTOPreLink))
          close(creat(Mark, 0600));
      });
}

} // namespace
} // namespace compiler_opt

extern "C" [[gnu::visibility("default")]] void
compilerOptUsePolicy(const char *Folder) {
  compiler_opt::Chosen = new compiler_opt::Policy(Folder);
  compiler_opt::bypasses::warnOfEmbeddedBitcode();
}

extern "C" [[gnu::visibility("default")]] PassPluginLibraryInfo
llvmGetPassPluginInfo() {
  PassPluginLibraryInfo Info = {LLVM_PLUGIN_API_VERSION, "compiler-opt", "1",
                                compiler_opt::watchForLTO};
#ifdef COMPILER_OPT_HAS_PRE_CODEGEN_CALLBACK
  Info.PreCodeGenCallback = [](Module &M, auto &, auto, auto &) {
    compiler_opt::bypasses::addTripwire(M);
    return false;
  };
#endif
  return Info;
}
