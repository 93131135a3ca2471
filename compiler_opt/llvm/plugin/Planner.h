// Applies a range policy: allocates a function in several ways, each in a copy
// of the compiler, and keeps the cheapest.

#ifndef COMPILER_OPT_PLANNER_H
#define COMPILER_OPT_PLANNER_H

#include "Budget.h"
#include "Forks.h"
#include "PlanRunner.h"
#include "Policy.h"

namespace compiler_opt {

/// Serves one module.
class Planner {
public:
  Planner(Policy &Chosen, const llvm::Module &M)
      : Chosen(Chosen), Settings(*Chosen.rangeSettings()), Allowed(M) {}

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
    const size_t Granted = Compares ? Allowed.grant(State) : 1;
    if (!Granted)
      return std::nullopt;
    Ranges Numbered(State.MF, State.Frequencies, State.VRM);
    const Proposals Offered = propose(State, {State, Numbered});
    auto Take = [&](size_t Which) {
      return PlanRunner(std::move(Numbered), Offered.plan(Which));
    };
    if (!Compares)
      return Take(0);

    std::optional<std::string> Report = Copy.run();
    if (!Report || Report->empty())
      return std::nullopt;
    const Outcome Default(*Report);
    double Least =
        Default.Cost * (1 - (Allowed.hasProfile() ? LeastGain : LeastGuess));
    std::optional<size_t> Best;
    for (size_t Which = 0, Ties = 0;
         Which < std::min(Granted, Offered.size()) && Ties < MostTies;
         ++Which) {
      if (!(Report = Copy.run()))
        return Take(Which);
      // A plan may leave a range without a register. It has no report.
      if (Report->empty())
        continue;
      const Outcome Tried(*Report);
      Ties += Ties == Which && Tried.Cost == Default.Cost;
      if (Tried.Cost < Least && Tried.Instructions <= Default.Instructions) {
        Least = Tried.Cost;
        Best = Which;
      }
    }
    return Best ? std::optional(Take(*Best)) : std::nullopt;
  }

private:
  /// The share of the cost that a plan must save: by a profile's frequencies,
  /// and by LLVM's guesses of them.
  static constexpr double LeastGain = 0.0005, LeastGuess = 0.003;
  /// If the first plans all cost what the heuristic does, so will the rest.
  static constexpr size_t MostTies = 3;

  Policy &Chosen;
  const llvm::json::Object &Settings;
  Budget Allowed;
  std::unique_ptr<RangeModel> Model;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_PLANNER_H
