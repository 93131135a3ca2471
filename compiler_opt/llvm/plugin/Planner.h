// Applies a range policy: allocates a function in several ways, each in a copy
// of the compiler, and keeps the cheapest.

#ifndef COMPILER_OPT_PLANNER_H
#define COMPILER_OPT_PLANNER_H

#include "Budget.h"
#include "Forks.h"
#include "PlanRunner.h"
#include "Policy.h"
#include <chrono>

namespace compiler_opt {

/// Serves one module.
class Planner {
public:
  Planner(Policy &Chosen, const llvm::Module &M)
      : Chosen(Chosen), Settings(*Chosen.rangeSettings()), Allowed(M, 1) {}

  ~Planner() {
    if (Model)
      Chosen.giveBack(std::move(Model));
  }

  Proposals propose(const Allocator &State, const RangeFeatures &Described) {
    if (!Model)
      Model = Chosen.borrowRangeModel();
    return Model->propose(Described, *State.MF.getSubtarget().getInstrInfo());
  }

  /// Returns the plan to allocate by, or nothing for the heuristic. Each copy
  /// returns from here too, with the plan that it is to try.
  std::optional<PlanRunner> choose(const Allocator &State, Fork &Copy) {
    const bool Compares = *Settings.getBoolean("compares");
    unsigned Count = 1;
    if (Compares)
      Count =
          Allowed.grant(State, Settings.getArray("callee_saved_costs")->size());
    if (!Count)
      return std::nullopt;
    auto T0 = std::chrono::steady_clock::now();
    Ranges Numbered(State.MF, State.Frequencies, State.VRM);
    RangeFeatures Described(State, Numbered);
    auto T1 = std::chrono::steady_clock::now();
    Proposals Offered = propose(State, Described);
    auto T2 = std::chrono::steady_clock::now();
    auto Take = [&](size_t Which) {
      return PlanRunner(std::move(Numbered), Offered.plan(Which));
    };
    if (!Compares)
      return Take(0);
    std::optional<std::string> Report = Copy.run();
    if (!Report || Report->empty())
      return std::nullopt;
    const Outcome Default(*Report);
    std::string Line;
    double Least = Default.Cost * (1 - knob("K_MARGIN", 0.001));
    std::optional<size_t> Best;
    for (size_t Which = 0; Which < Count; ++Which) {
      if (!(Report = Copy.run()))
        return Take(Which);
      // A plan may leave a range without a register. It has no report.
      if (Report->empty())
        continue;
      Line +=
          " " + std::to_string(Outcome(*Report).Cost / Default.Cost) + " " +
          std::to_string(Outcome(*Report).Instructions / Default.Instructions);
      if (Outcome Tried(*Report);
          Tried.Cost < Least && Tried.Instructions <= Default.Instructions) {
        Least = Tried.Cost;
        Best = Which;
      }
    }
    if (const char *Path = std::getenv("K_LOG")) {
      auto T3 = std::chrono::steady_clock::now();
      FILE *F = fopen(Path, "a");
      fprintf(F, "%s %g %g %g %g %g %g %g %g %g %g %g%s\n",
              State.MF.getName().str().c_str(), Allowed.Trial, Allowed.Share,
              Allowed.ModuleSize, Allowed.Counters,
              entryCount(State.MF).value_or(1), Default.Cost,
              Default.Instructions,
              Described.whole().Crowded / Described.whole().Frequency,
              (T1 - T0).count() / 1e6, (T2 - T1).count() / 1e6,
              (T3 - T2).count() / 1e6 / (Count + 1), Line.c_str());
      fclose(F);
    }
    return Best ? std::optional(Take(*Best)) : std::nullopt;
  }

private:
  Policy &Chosen;
  const llvm::json::Object &Settings;
  Budget Allowed;
  std::unique_ptr<RangeModel> Model;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_PLANNER_H
