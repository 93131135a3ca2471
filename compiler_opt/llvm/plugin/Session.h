// Routes one module's decisions to the log, the policy and the host.

#ifndef COMPILER_OPT_SESSION_H
#define COMPILER_OPT_SESSION_H

#include "Forks.h"
#include "Host.h"
#include "Log.h"
#include "Notes.h"
#include "Parking.h"
#include "Planner.h"
#include "Sampling.h"
#include "Sites.h"
#include <cstdlib>
#include <optional>

namespace compiler_opt {

/// What the environment asks of the plugin. In a real build it asks nothing.
struct Requests {
  /// A folder for the logs, which hold each function's results.
  const char *LogFolder = std::getenv("COMPILER_OPT_LOG");
  /// Whether they hold its decisions as well: for a trace, or for a person.
  bool Traces = LogFolder && std::getenv("COMPILER_OPT_TRACE");
  bool Notes = LogFolder && std::getenv("COMPILER_OPT_NOTES");
  /// The most trials that a trace has of each function.
  const char *Trials = Traces ? std::getenv("COMPILER_OPT_TRIALS") : nullptr;
  /// The name of a host's socket, and of that of `tune`.
  const char *Host = std::getenv("COMPILER_OPT_HOST");
  const char *Tuner = std::getenv("COMPILER_OPT_TUNER");
  /// Whether a function that the profile did not see is offered to it too.
  bool OffersAll = std::getenv("COMPILER_OPT_OFFER_ALL");
  /// A file to make if the registers are left for the linker to allocate.
  const char *LTOMark = std::getenv("COMPILER_OPT_LTO_MARK");

  bool wantResults() const { return LogFolder || Host || Tuner; }
};

class Session {
public:
  /// \p Chosen is null where the flags name no policy.
  Session(const llvm::Module &M, const llvm::Triple &Target, Policy *Chosen,
          bool IsDevice)
      : Target(Target), Chosen(Chosen), IsDevice(IsDevice) {
    if (Asks.LogFolder)
      Out.emplace(Asks.LogFolder, Target, IsDevice);
    if (Chosen && Chosen->rangeSettings())
      Planning.emplace(*Chosen, M);
  }

  ~Session() {
    if (Borrowed)
      Chosen->giveBack(std::move(Borrowed));
  }

  /// Whether this is the device's part of an offload compile.
  bool isDevice() const { return IsDevice; }

  /// Is called as each round of allocation begins. RISC-V has two.
  void beginFunction(const Allocator &State) {
    if (Now->State)
      return;
    Now->State.emplace(State);
    // The build that `tune` parks in is its baseline, so it has no policy.
    Now->HasPolicy = !Asks.Tuner && (!Chosen || Chosen->selects(State.MF));
    if (Asks.Tuner)
      offerToTuner(*Now->State);
    else if (Planning && Now->HasPolicy)
      makePlan(*Now->State);
    else if (Chosen && Now->HasPolicy)
      findPlan(*Now->State);
    if (Asks.Notes && !Copy.isCopy()) {
      Now->Told.emplace(State);
      if (Now->Plan)
        Now->Told->addPlan(*Now->Plan);
    }
  }

  int calleeSavedCost() const {
    return Now->Plan ? Now->Plan->calleeSavedCost() : 0;
  }

  unsigned enqueue(llvm::LiveInterval &Range, unsigned Priority) {
    return Now->Plan ? Now->Plan->enqueue(Range, Priority) : Priority;
  }

  /// Returns whether anyone needs the decision about \p Range. If not, the
  /// heuristic makes it.
  bool attends(llvm::Register Range) {
    if (Now->IsContestant)
      return false;
    if (Now->Plan)
      Now->Plan->begin(Range);
    if (Surveying || (Out && !Copy.isCopy() && !Trying))
      return true;
    return !Current || runner().decides(Now->Step);
  }

  unsigned step() const { return Now->Step; }

  Answer decide(const Decision &Asked) {
    if (!Current)
      start(Asked);
    if (Asks.Trials && !Now->Step)
      startSampling(Asked.MF);
    Runner &Who = runner();
    Answer Given = Who.answer(Asked);
    // LLVM would take an illegal column on trust, and make wrong code.
    auto Check = [&](int64_t Column) {
      if (!Asked.isLegal(Column))
        fail("column " + llvm::Twine(Column) + " is not legal");
    };
    if (Given.Column != Answer::Heuristic)
      Check(Given.Column);
    for (uint64_t Rest = Given.Trials; Rest; Rest &= Rest - 1)
      Check(llvm::countr_zero(Rest));
    if (Surveying)
      Now->Sample->survey(Asked, taken(Asked, Given));
    if (!Copy.isCopy()) {
      record(Asked, Given, Who);
      if (Now->Sample)
        Given.Trials = Now->Sample->columns(Asked, taken(Asked, Given));
    }
    ++Now->Step;
    return Given;
  }

  /// Runs the trials one after another. Returns a trial's column in the copy
  /// that tries it, and the answer's own column in this process.
  int32_t tryOut(const Answer &Given) {
    for (uint64_t Rest = Given.Trials; Rest; Rest &= Rest - 1) {
      int32_t Column = llvm::countr_zero(Rest);
      std::optional<std::string> Report = Copy.run();
      if (!Report) {
        if (Remote)
          Current =
              Given.DecidesInTrials && Borrowed ? Borrowed.get() : &Default;
        return Column;
      }
      // A column may leave a later range without a register. It has no outcome.
      if (Remote && Report->empty())
        fail("a trial of another column failed");
      if (Remote)
        Remote->endTrial(*Report);
      else if (!Report->empty())
        Out->addTrial(Now->Step - 1, Column, Outcome(*Report).Cost);
    }
    return Given.Column;
  }

  void noteUnobserved() {
    if (Out)
      Out->noteUnobserved();
  }

  void afterAssignment(const llvm::MachineFunction &,
                       const llvm::MachineBlockFrequencyInfo &Frequencies) {
    if (Trying && Trying->wantsSites())
      Trying->Sites = SiteFinder(*Now->State, *Now->Plan).hottest(Frequencies);
  }

  void afterRewriting(const llvm::MachineFunction &MF,
                      const llvm::MachineBlockFrequencyInfo &Frequencies) {
    // Virtual registers outlive the first of two rounds.
    if (MF.getRegInfo().getNumVirtRegs() || IsDevice)
      return;
    if (Asks.wantResults())
      Now->Score = llvm::calculateRegAllocScore(MF, Frequencies).getScore();
    else if (Now->IsContestant)
      Now->Score = 0;
    else
      Now.emplace();
  }

  /// The cost is taken here: the saving of registers has been added, and the
  /// frequencies are still those that the allocator saw.
  void afterPrologue(const llvm::MachineFunction &MF,
                     const llvm::MachineBlockFrequencyInfo &Frequencies) {
    if (!Now->Score)
      return;
    Results All = Cost(MF, Frequencies).results();
    All.append({{"score", *Now->Score}, {"decisions", double(Now->Step)}});
    if (std::optional<double> Count = entryCount(MF))
      All.push_back({"entry_count", *Count});
    if (Now->IsTuned)
      All.push_back({"planned", double(Now->Plan.has_value())});
    if (Planning && Now->Plan)
      All.push_back({"corrected", 1});
    if (Trying)
      Trying->end(MF, All);
    if (Surveying)
      Copy.end(Now->Sample->report());
    if (Copy.isCopy())
      Copy.end(MF.getProperties().hasFailedRegAlloc() ? "" : asBytes(All));
    if (Out)
      Out->endFunction(MF, All, /*Decided=*/Now->Step,
                       Now->Told ? Now->Told->take() : llvm::json::Object());
    Now.emplace();
  }

  void endModule(bool Unoptimized) {
    if (Now->Step)
      fail("this target's allocator left a function unscored");
    if (Out)
      Out->endModule(Unoptimized);
  }

private:
  /// What is known of the function that is being allocated.
  struct Function {
    std::optional<Allocator> State;
    bool HasPolicy = false;
    /// Whether `tune` knew its name. If it has no plan, it has changed since.
    bool IsTuned = false;
    std::optional<PlanRunner> Plan;
    /// Whether this is a copy that only finds what one allocation costs.
    bool IsContestant = false;
    std::optional<Notes> Told;
    std::optional<Sampler> Sample;
    unsigned Step = 0;
    std::optional<double> Score;
  };

  void start(const Decision &First) {
    if (Chosen)
      Borrowed = Chosen->borrow(First, Target);
    Current = Borrowed ? Borrowed.get() : &Default;
    if (Asks.Host)
      Current = &Remote.emplace(Asks.Host, *Current, First);
  }

  /// A function that the profile never saw called is not worth a trial.
  void startSampling(const llvm::MachineFunction &MF) {
    if (!entryCount(MF).value_or(1))
      return;
    Now->Sample.emplace(MF.getName());
    if (std::optional<std::string> Report = Copy.run())
      Now->Sample->draw(*Report, std::atoi(Asks.Trials));
    else
      Surveying = true;
  }

  static int32_t taken(const Decision &Asked, const Answer &Given) {
    return Given.Column == Answer::Heuristic ? Asked.HeuristicColumn()
                                             : Given.Column;
  }

  Runner &runner() {
    if (Now->Plan && !(Trying && Trying->followsPolicy()))
      return *Now->Plan;
    return Now->HasPolicy ? *Current : Default;
  }

  void record(const Decision &Asked, const Answer &Given, const Runner &Who) {
    bool IsOwn = Given.Column != Answer::Heuristic;
    auto Taken = [&] { return taken(Asked, Given); };
    if (Asks.Traces)
      Out->addDecision(Asked, Taken());
    if (Now->Told)
      Now->Told->addDecision(Asked, Taken(),
                             IsOwn ? Who.logits() : llvm::ArrayRef<float>());
    if (Trying && Trying->followsPolicy() && Taken() != Asked.HeuristicColumn())
      if (auto Choice = Now->Plan->asChoice(Asked, Taken()))
        Trying->Choices.push_back(std::move(*Choice));
  }

  void makePlan(const Allocator &State) {
    Chosen->checkTarget(Target);
    if (std::optional<PlanRunner> Made = Planning->choose(State, Copy))
      Now->Plan.emplace(std::move(*Made));
    Now->IsContestant = Copy.isCopy();
    if (Now->Plan && !Copy.isCopy())
      remarkOnCorrection(State.MF);
  }

  void findPlan(const Allocator &State) {
    const llvm::MachineFunction &MF = State.MF;
    const llvm::json::Object *Plans = Chosen->plansOf(MF);
    if (!Plans)
      return;
    Now->IsTuned = true;
    Ranges Numbered(MF, State.Frequencies, State.VRM);
    if (const auto *Plan = Plans->getObject(Numbered.fingerprint()))
      Now->Plan.emplace(std::move(Numbered), *Plan);
    remarkOnPlan(MF, /*Applies=*/Now->Plan.has_value());
  }

  void offerToTuner(const Allocator &State) {
    const llvm::MachineFunction &MF = State.MF;
    double Count = Asks.OffersAll ? 1 : entryCount(MF).value_or(0);
    if (!Count || (Chosen && !Chosen->selects(MF)))
      return;
    Ranges Numbered(MF, State.Frequencies, State.VRM);
    Trying = PlanTrial::offer(Asks.Tuner, MF, Numbered,
                              Count * Cost(MF, State.Frequencies).total());
    if (Trying && Trying->asks("ranges"))
      Trying->answer(RangeFeatures(State, Numbered).describe());
    if (Trying && Trying->asks("proposals")) {
      Chosen->checkTarget(Target);
      Proposals Offered = Planning->propose(State, {State, Numbered});
      llvm::json::Array Plans;
      for (size_t Which = 0; Which < Offered.size(); ++Which)
        Plans.push_back(Offered.plan(Which));
      Trying->answer(llvm::json::Object{{"plans", std::move(Plans)}});
    }
    if (Trying) {
      Now->Plan.emplace(std::move(Numbered), Trying->plan());
      Now->HasPolicy = Trying->followsPolicy();
      if (!Now->HasPolicy)
        Current = &Default; // No model need be loaded.
    }
  }

  const Requests Asks;
  const llvm::Triple Target;
  Policy *const Chosen;
  const bool IsDevice;
  std::optional<Log> Out;
  std::optional<Planner> Planning;

  Runner Default;
  std::unique_ptr<Runner> Borrowed;
  std::optional<Host> Remote;
  /// One of the three, from the module's first decision on.
  Runner *Current = nullptr;

  std::optional<Function> Now = Function();
  /// This process may be a trial of a column, a survey, or a trial of a plan.
  Fork Copy;
  bool Surveying = false;
  std::optional<PlanTrial> Trying;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_SESSION_H
