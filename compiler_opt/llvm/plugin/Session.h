// Routes one module's decisions to the log, the policy and the host.

#ifndef COMPILER_OPT_SESSION_H
#define COMPILER_OPT_SESSION_H

#include "Host.h"
#include "Log.h"
#include "Policy.h"
#include <cstdlib>
#include <optional>
#include <sys/wait.h>

namespace compiler_opt {

class Session {
public:
  /// A folder for the logs, which hold each function's results.
  static constexpr const char *LogVariable = "COMPILER_OPT_LOG";
  /// If this is set too, they hold its decisions as well.
  static constexpr const char *TraceVariable = "COMPILER_OPT_TRACE";
  /// The name of a host's socket.
  static constexpr const char *HostVariable = "COMPILER_OPT_HOST";

  /// \p Chosen is null where the flags name no policy.
  Session(const llvm::Triple &Target, Policy *Chosen, bool IsDevice)
      : Target(Target), Chosen(Chosen), IsDevice(IsDevice),
        HostName(std::getenv(HostVariable)) {
    if (const char *Folder = std::getenv(LogVariable)) {
      Out.emplace(Folder, Target, IsDevice);
      Traces = std::getenv(TraceVariable);
    }
  }

  ~Session() {
    if (Borrowed)
      Chosen->giveBack(std::move(Borrowed));
  }

  /// Whether this is the device's part of an offload compile.
  bool isDevice() const { return IsDevice; }

  /// Whether anyone needs the next decision. If not, the heuristic makes it.
  bool isAttended() const {
    if (Out && !InTrial)
      return true;
    return !Current || Current->decides(Step);
  }

  unsigned step() const { return Step; }

  Answer decide(const Decision &Asked) {
    if (!Current)
      start(Asked);
    Answer Given = Current->answer(Asked);
    // LLVM would take an illegal column on trust, and make wrong code.
    auto Check = [&](int64_t Column) {
      if (!Asked.isLegal(Column))
        fail("column " + llvm::Twine(Column) + " is not legal");
    };
    if (Given.Column != Answer::Heuristic)
      Check(Given.Column);
    for (uint64_t Rest = Given.Trials; Rest; Rest &= Rest - 1)
      Check(llvm::countr_zero(Rest));
    if (Traces)
      Out->addDecision(Asked.State, Asked.Instructions(),
                       Given.Column == Answer::Heuristic
                           ? Asked.HeuristicColumn()
                           : Given.Column);
    ++Step;
    return Given;
  }

  /// Runs the trials one after another. Returns a trial's column in the copy
  /// that tries it, and the answer's own column in this process.
  int32_t tryOut(const Answer &Given) {
    for (uint64_t Rest = Given.Trials; Rest; Rest &= Rest - 1) {
      pid_t Copy = fork();
      if (Copy == 0) {
        InTrial = true;
        Current = Given.DecidesInTrials && Borrowed ? Borrowed.get() : &Default;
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

  void endFunction(const llvm::MachineFunction &MF,
                   const llvm::MachineBlockFrequencyInfo &Frequencies) {
    if (InTrial) {
      Remote->endTrial(measure(MF, Frequencies, Step));
      _exit(0);
    }
    if (Out && Step)
      Out->endFunction(MF, measure(MF, Frequencies, Step));
    Step = 0;
  }

  void endModule(bool Unoptimized) {
    if (Step)
      fail("this target's allocator left a function unscored");
    if (Out)
      Out->endModule(Unoptimized);
  }

private:
  void start(const Decision &First) {
    if (Chosen)
      Borrowed = Chosen->borrow(First, Target);
    Current = Borrowed ? Borrowed.get() : &Default;
    if (HostName)
      Current = &Remote.emplace(HostName, *Current, First);
  }

  const llvm::Triple Target;
  Policy *const Chosen;
  const bool IsDevice;
  const char *const HostName;
  std::optional<Log> Out;
  bool Traces = false;

  Runner Default;
  std::unique_ptr<Runner> Borrowed;
  std::optional<Host> Remote;
  /// One of the three, from the module's first decision on.
  Runner *Current = nullptr;

  unsigned Step = 0;
  bool InTrial = false;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_SESSION_H
