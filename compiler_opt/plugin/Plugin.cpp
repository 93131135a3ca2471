// A pass plugin for clang and lld that takes the place of the register
// allocator's eviction advisor. Loader.cpp gives it a policy. Without one it
// changes no decision, and only logs them; see the variables in Context.h.
//
// Core/ knows nothing of eviction, and RegAlloc/ builds on it. All of it is in
// headers, because LLVM's take seconds to parse for each further source file.

#include "Core/Bypasses.h"
#include "Core/Sources.h"
#include "RegAlloc/Advisors.h"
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

/// The bundle that the flags name, if any. It is set before any code is made.
const char *BundleFolder = nullptr;

/// What that bundle holds. It is read once for all threads, and never
/// destroyed.
struct Flagged {
  std::optional<Policy> Chosen;
  Settings Own;

  static Flagged &get() {
    static Flagged &Only = *new Flagged;
    return Only;
  }

private:
  Flagged() {
    if (BundleFolder)
      Chosen.emplace(process::check(Bundle::open(BundleFolder, Own)));
  }
};

/// Tells the job of an offload compile that is for another target than its
/// host's. A policy is for the host; without one, assume that is this machine.
bool isForDevice(const Module &M, const Triple &Target) {
  // Clang sets the first flag for OpenMP's devices, and the second for HIP's.
  if (!M.getModuleFlag("openmp-device") &&
      !M.getModuleFlag("amdgpu_printf_kind") && !Target.isNVPTX() &&
      !Target.isSPIRV())
    return false;
  const std::optional<Policy> &Chosen = Flagged::get().Chosen;
  std::string Stated = Chosen ? Chosen->files().manifest().Target : "";
  Triple Host(Stated.empty() ? sys::getProcessTriple() : Stated);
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
      process::stop(fault(
          "-regalloc-enable-advisor names another advisor. Leave it out"));
    Stock->doInitialization(M);
    auto &[Chosen, Own] = Flagged::get();
    Around.emplace(M, TM.getTargetTriple(), Chosen ? &*Chosen : nullptr);
    process::check(Around->openLog());
    if (!isForDevice(M, Around->Target))
      Ours.emplace(*Around, Own);
    Provider = std::make_unique<AdvisorProvider>(
        M.getContext(), Stock->getProvider(), session());
    return Changed;
  }

  bool doFinalization(Module &M) override {
    // Bitcode that was made at -O0 is marked so, whatever the flags are now.
    auto Bodies = count_if(M, std::not_fn(&Function::isDeclaration));
    auto Marked = count_if(M, std::mem_fn(&Function::hasOptNone));
    bool Optimizes = TM.getOptLevel() != CodeGenOptLevel::None;
    Around->closeLog(json::Object{
        {"device", !Ours},
        {"unoptimized", !Optimizes || 2 * Marked > Bodies},
        {"unobserved", Ours ? process::check(Ours->endModule(Optimizes)) : 0}});
    Provider.reset();
    Ours.reset();
    Around.reset();
    return false;
  }

  /// Is null for a device's code, which keeps the heuristic.
  Session *session() { return Ours ? &*Ours : nullptr; }

private:
  const TargetMachine &TM;
  std::unique_ptr<RegAllocEvictionAdvisorAnalysisLegacy> Stock;
  std::optional<Context> Around;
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
    auto &Owner = getAnalysis<RegAllocEvictionAdvisorAnalysisLegacy>();
    if (Session *Ours = static_cast<Analysis &>(Owner).session())
      (Ours->*Visit)(
          MF, getAnalysis<MachineBlockFrequencyInfoWrapperPass>().getMBFI());
    return false;
  }
};

using Scheduled = Stop<&Session::afterScheduling>;
using Assigned = Stop<&Session::afterAssignment>;
using Rewritten = Stop<&Session::afterRewriting>;
using Finished = Stop<&Session::afterPrologue>;
RegisterPass<Scheduled> RangesPass("compiler-opt-ranges", "Find variables");
RegisterPass<Assigned> SitesPass("compiler-opt-sites", "Find allocation sites");
RegisterPass<Rewritten> ScorePass("compiler-opt-score", "Score the allocation");
RegisterPass<Finished> CostPass("compiler-opt-cost", "Measure the cost");

RegisterTargetPassConfigCallback Hook([](TargetMachine &TM, PassManagerBase &PM,
                                         TargetPassConfig *Config) {
  const Requests Asks;
  auto *Evictions = new Analysis(TM);
  PM.add(Evictions);
  const Settings::Kinds Kind = Flagged::get().Own.Kind;
  if (Asks.wantOffers() || Kind == Settings::Ranges || Kind == Settings::Tuned)
    PM.add(new PriorityAnalysis(*Evictions));
  if (Asks.wantRanges())
    Config->insertPass(&MachineSchedulerID, &Scheduled::ID);
  if (Asks.wantOffers() || Asks.wantRanges())
    Config->insertPass(&RAGreedyLegacyID, &Assigned::ID);
  Config->insertPass(&VirtRegRewriterID, &Rewritten::ID);
  if ((Asks.wantResults() || Kind == Settings::Ranges) &&
      TM.getOptLevel() != CodeGenOptLevel::None)
    Config->insertPass(&PrologEpilogCodeInserterID, &Finished::ID);
});

void joinOptimizer(PassBuilder &Builder) {
  Builder.registerPipelineStartEPCallback([](ModulePassManager &Passes, auto) {
    const std::optional<Policy> &Chosen = Flagged::get().Chosen;
    Passes.addPass(NameSource(Chosen ? &Chosen->files().manifest() : nullptr));
  });
  // Tells `compare` and `tune` that the link needs the plugin too.
  Builder.registerOptimizerLastEPCallback(
      [](auto &, auto, ThinOrFullLTOPhase Phase) {
        const char *Mark = Requests().LTOMark.data();
        if (Mark && (Phase == ThinOrFullLTOPhase::ThinLTOPreLink ||
                     Phase == ThinOrFullLTOPhase::FullLTOPreLink))
          close(creat(Mark, 0600));
      });
}

} // namespace
} // namespace compiler_opt

extern "C" [[gnu::visibility("default")]] void
compilerOptUsePolicy(const char *Folder) {
  compiler_opt::BundleFolder = strdup(Folder);
  compiler_opt::bypasses::warnOfEmbeddedBitcode();
}

extern "C" [[gnu::visibility("default")]] PassPluginLibraryInfo
llvmGetPassPluginInfo() {
  PassPluginLibraryInfo Info = {LLVM_PLUGIN_API_VERSION, "compiler-opt", "1",
                                compiler_opt::joinOptimizer};
#ifdef COMPILER_OPT_HAS_PRE_CODEGEN_CALLBACK
  Info.PreCodeGenCallback = [](Module &M, auto &, auto, auto &) {
    compiler_opt::bypasses::addTripwire(M);
    return false;
  };
#endif
  return Info;
}
