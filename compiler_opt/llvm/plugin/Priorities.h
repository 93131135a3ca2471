// A priority advisor that shows each range to the session as it joins the
// allocator's queue. Only plans need it.

#ifndef COMPILER_OPT_PRIORITIES_H
#define COMPILER_OPT_PRIORITIES_H

#include "Session.h"

namespace compiler_opt {

class PriorityAdvisor final : public llvm::RegAllocPriorityAdvisor {
public:
  PriorityAdvisor(const llvm::MachineFunction &MF,
                  std::unique_ptr<RegAllocPriorityAdvisor> Default,
                  llvm::SlotIndexes &Indexes, Session &Ours)
      : RegAllocPriorityAdvisor(MF, internals::asAllocator(*Default), &Indexes),
        Heuristic(std::move(Default)), Ours(Ours) {}

  unsigned getPriority(const llvm::LiveInterval &Range) const override {
    return Ours.enqueue(LIS->getInterval(Range.reg()),
                        Heuristic->getPriority(Range));
  }

private:
  const std::unique_ptr<RegAllocPriorityAdvisor> Heuristic;
  Session &Ours;
};

class PriorityProvider final : public llvm::RegAllocPriorityAdvisorProvider {
public:
  PriorityProvider(RegAllocPriorityAdvisorProvider &Defaults, Session &Ours)
      : RegAllocPriorityAdvisorProvider(AdvisorMode::Default),
        Defaults(Defaults), Ours(Ours) {}

  std::unique_ptr<llvm::RegAllocPriorityAdvisor>
  getAdvisor(const llvm::MachineFunction &MF, const llvm::RAGreedy &RA,
             llvm::SlotIndexes &Indexes) override {
    return std::make_unique<PriorityAdvisor>(
        MF, Defaults.getAdvisor(MF, RA, Indexes), Indexes, Ours);
  }

private:
  RegAllocPriorityAdvisorProvider &Defaults;
  Session &Ours;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_PRIORITIES_H
