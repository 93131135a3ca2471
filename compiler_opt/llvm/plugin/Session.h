// Who hears of one compilation's decisions, and who makes them.

#ifndef COMPILER_OPT_SESSION_H
#define COMPILER_OPT_SESSION_H

#include "Host.h"
#include "Log.h"
#include "StateChannel.h"
#include <cstdlib>
#include <optional>
#include <sys/wait.h>

namespace compiler_opt {

class Session {
public:
  static bool isWanted() {
    return std::getenv(LogVariable) || std::getenv(HostVariable);
  }

  explicit Session(const llvm::TargetMachine &TM) {
    if (const char *Path = std::getenv(LogVariable))
      Out.emplace(Path, TM);
    if (const char *Socket = std::getenv(HostVariable))
      Policy.emplace(std::atoi(Socket));
  }

  StateChannel &channel() { return Channel; }

  /// Whether this is a trial that the heuristic finishes alone.
  bool isUnattended() const { return InTrial && !AsksInTrial; }

  /// Must come first in each decision. Returns whether instructions are needed.
  bool beginDecision(const llvm::MachineFunction &MF,
                     llvm::ArrayRef<Tensor> State) {
    if (Policy && !InFunction)
      Policy->beginFunction(MF, State);
    InFunction = true;
    return Out || Policy->wantsInstructions();
  }

  /// \p Heuristic is the column of the heuristic's register, if it has one.
  Answer decide(int32_t Heuristic, llvm::ArrayRef<Tensor> State,
                const Tensor &Mask, const UseDefs &Columns) {
    Answer Given = Policy ? Policy->ask(Heuristic, State, Columns) : Answer();
    // LLVM would take an illegal column on trust, and make wrong code.
    auto Check = [&](size_t Column) {
      if (Column >= Mask.size<int64_t>() || !Mask.at<int64_t>(Column))
        fail("column " + llvm::Twine(Column) + " is not legal");
    };
    if (Given.Column != Answer::Heuristic)
      Check(Given.Column);
    for (uint64_t Rest = Given.Trials; Rest; Rest &= Rest - 1)
      Check(llvm::countr_zero(Rest));
    if (Out)
      Out->addDecision(State, Columns,
                       Given.Column == Answer::Heuristic ? Heuristic
                                                         : Given.Column);
    return Given;
  }

  /// Runs the trials one after another. Returns a trial's column in the copy
  /// that tries it, and the answer's own column in this process.
  int32_t tryOut(const Answer &Given) {
    for (uint64_t Rest = Given.Trials; Rest; Rest &= Rest - 1) {
      Channel.pause(); // A copy has no threads, and shares our pipes.
      pid_t Copy = fork();
      if (Copy == 0) {
        InTrial = true;
        AsksInTrial = Given.AsksInTrials;
        return llvm::countr_zero(Rest);
      }
      int Status = 0;
      if (Copy < 0 ||
          llvm::sys::RetryAfterSignal(-1, waitpid, Copy, &Status, 0) < 0)
        fail("cannot run a trial: " + llvm::sys::StrError());
      if (Status)
        fail("a trial of another column failed");
    }
    return Given.Column;
  }

  void noteUnobserved() {
    if (Out)
      Out->noteUnobserved();
  }

  bool hasDecisions() const { return InFunction; }

  void endFunction(const llvm::MachineFunction &MF, double Score) {
    if (Policy)
      Policy->endFunction(Score);
    if (InTrial)
      _exit(0);
    if (Out)
      Out->endFunction(MF, Score);
    InFunction = false;
  }

  void endModule(bool Unoptimized) {
    if (InFunction)
      fail("this target's allocator left a function unscored");
    if (Out)
      Out->endModule(Unoptimized);
  }

private:
  static constexpr const char *LogVariable = "COMPILER_OPT_LOG";
  static constexpr const char *HostVariable = "COMPILER_OPT_HOST";

  StateChannel Channel;
  std::optional<Log> Out;
  std::optional<Host> Policy;
  bool InFunction = false;
  bool InTrial = false;
  bool AsksInTrial = false;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_SESSION_H
