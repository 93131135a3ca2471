// Copies of the compiler, each of which finishes one function and reports.

#ifndef COMPILER_OPT_FORKS_H
#define COMPILER_OPT_FORKS_H

#include "Errors.h"
#include "Socket.h"
#include "llvm/Support/ErrorHandling.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include <csignal>
#include <fcntl.h>
#include <optional>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

namespace compiler_opt {

/// Makes a new copy let go of the build's files and pipes, and of the
/// compiler's handlers, which would remove its outputs. Returns \p Socket's new
/// number; it is all that stays connected.
inline int isolate(int Socket) {
  IsCopy = true;
  int Kept = fcntl(Socket, F_DUPFD, 3), Nothing = open("/dev/null", O_RDWR);
  std::vector<int> Open = {0, 1, 2};
  std::error_code Error;
  for (llvm::sys::fs::directory_iterator File("/proc/self/fd", Error), End;
       !Error && File != End; File.increment(Error))
    Open.push_back(std::stoi(llvm::sys::path::filename(File->path()).str()));
  // Their numbers stay taken, as the copy may still write its remarks to one.
  for (int Descriptor : Open)
    if (Descriptor != Kept)
      dup2(Nothing, Descriptor);
  for (int Signal = 1; Signal < NSIG; ++Signal)
    signal(Signal, SIG_DFL);
  llvm::remove_fatal_error_handler();
  llvm::install_fatal_error_handler([](void *, auto, bool) { _exit(1); });
  return Kept;
}

class Fork {
public:
  bool isCopy() const { return Channel >= 0; }

  /// Waits for a new copy, and returns its report, which is empty if it failed.
  /// The copy returns from here too, at once and with nothing.
  std::optional<std::string> run() {
    while (true) {
      int Ends[2];
      pid_t Copy = -1;
      if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, Ends) ||
          (Copy = fork()) < 0)
        fail("cannot start a trial: " + llvm::sys::StrError());
      if (!Copy) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        Channel = isolate(Ends[1]);
        return std::nullopt;
      }
      close(Ends[1]);
      std::optional<std::string> Report = await(Copy, Ends[0]);
      close(Ends[0]);
      llvm::sys::RetryAfterSignal(-1, waitpid, Copy, nullptr, 0);
      if (Report)
        return Report;
    }
  }

  [[noreturn]] void end(llvm::StringRef Report) const {
    sockets::sendAll(Channel, Report);
    _exit(0);
  }

private:
  static constexpr int StuckMilliseconds = 2000;

  /// Under ThinLTO a copy may wait for a lock that another thread held at the
  /// fork. One that uses no CPU time is ended, and nothing is returned.
  static std::optional<std::string> await(pid_t Copy, int Socket) {
    std::string Report;
    for (int64_t Used = -1;;) {
      pollfd Wanted = {Socket, POLLIN, 0};
      if (!llvm::sys::RetryAfterSignal(-1, poll, &Wanted, 1,
                                       StuckMilliseconds)) {
        int64_t Before = std::exchange(Used, nanoseconds(Copy));
        if (Used >= 0 && Used == Before && !kill(Copy, SIGKILL))
          return std::nullopt;
        continue;
      }
      char Part[1 << 12];
      ssize_t Size =
          llvm::sys::RetryAfterSignal(-1, read, Socket, &Part[0], sizeof(Part));
      if (Size <= 0)
        return Report;
      Report.append(Part, Size);
    }
  }

  static int64_t nanoseconds(pid_t Process) {
    clockid_t Clock;
    timespec Time;
    if (clock_getcpuclockid(Process, &Clock) || clock_gettime(Clock, &Time))
      return -1;
    return Time.tv_sec * 1'000'000'000 + Time.tv_nsec;
  }

  int Channel = -1;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_FORKS_H
