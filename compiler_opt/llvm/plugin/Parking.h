// Lets `tune` try plans inside the user's real build. Where a hot function's
// allocation begins, the compiler leaves a copy of itself behind, which forks
// once for each trial. parking.py is the other end, and describes the messages.

#ifndef COMPILER_OPT_PARKING_H
#define COMPILER_OPT_PARKING_H

#include "Forks.h"
#include "Ranges.h"
#include "Results.h"
#include "llvm/Support/JSON.h"

namespace compiler_opt {

class PlanTrial {
public:
  /// Offers a function to `tune`. The compiler itself gets nothing back, and
  /// goes on. Each trial returns from here too, in a process of its own.
  static std::optional<PlanTrial> offer(llvm::StringRef Tuner,
                                        const llvm::MachineFunction &MF,
                                        const Ranges &Numbered, double Heat) {
    int Socket = sockets::connectTo(Tuner, SOCK_SEQPACKET);
    std::string Offer = Numbered.fingerprint() + " " + std::to_string(Heat) +
                        " " + stableName(MF).str();
    char Wanted;
    if (sockets::sendAll(Socket, Offer) &&
        llvm::sys::RetryAfterSignal(-1, recv, Socket, &Wanted, 1, 0) == 1 &&
        fork() == 0)
      return PlanTrial(serve(detach(Socket)));
    close(Socket);
    return std::nullopt;
  }

  const llvm::json::Object &plan() const { return *Request.getObject("plan"); }

  /// Whether the compiler's policy decides, and its choices are noted.
  bool followsPolicy() const { return *Request.getBoolean("policy"); }

  bool wantsSites() const { return *Request.getNumber("cost_limit") > 0; }

  /// Whether this is a question about the function, and no trial.
  bool asks(llvm::StringRef What) const {
    return Request.getString("question") == What;
  }

  [[noreturn]] void answer(llvm::json::Object Reply) const {
    std::string Text;
    llvm::raw_string_ostream(Text) << llvm::json::Value(std::move(Reply));
    sockets::sendAll(Channel, Text);
    _exit(0);
  }

  llvm::json::Array Sites, Choices;

  [[noreturn]] void end(const llvm::MachineFunction &MF,
                        const Results &Measured) {
    // What is left after running out of registers may well look cheap.
    if (MF.getProperties().hasFailedRegAlloc())
      _exit(1);
    llvm::json::Object Named;
    for (const Result &One : Measured)
      Named[One.Name] = One.Value;
    if (*Named.getNumber("cost") > *Request.getNumber("cost_limit"))
      Sites.clear();
    answer(llvm::json::Object{{"results", std::move(Named)},
                              {"sites", std::move(Sites)},
                              {"choices", std::move(Choices)}});
  }

private:
  explicit PlanTrial(int Channel) : Channel(Channel) {
    llvm::SmallString<0> Text;
    llvm::consumeError(llvm::sys::fs::readNativeFileToEOF(Channel, Text));
    llvm::Expected<llvm::json::Value> Parsed = llvm::json::parse(Text);
    if (!Parsed)
      _exit(1);
    Request = std::move(*Parsed->getAsObject());
    alarm(*Request.getInteger("seconds"));
  }

  /// Outlives the build, and reaps no trials. Returns the socket.
  static int detach(int Socket) {
    setsid();
    Socket = isolate(Socket);
    signal(SIGCHLD, SIG_IGN);
    return Socket;
  }

  /// Forks for each channel that arrives, and returns it in the copy.
  static int serve(int Socket) {
    while (true) {
      char Byte;
      alignas(cmsghdr) char Control[CMSG_SPACE(sizeof(int))];
      iovec Data = {&Byte, 1};
      msghdr Message = {nullptr, 0, &Data, 1, Control, sizeof(Control), 0};
      if (recvmsg(Socket, &Message, 0) <= 0 || !CMSG_FIRSTHDR(&Message))
        _exit(0);
      int Channel;
      std::memcpy(&Channel, CMSG_DATA(CMSG_FIRSTHDR(&Message)), sizeof(int));
      if (fork() == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close(Socket);
        return Channel;
      }
      close(Channel);
    }
  }

  int Channel;
  llvm::json::Object Request;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_PARKING_H
