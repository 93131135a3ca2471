// Lets a host run trials inside a real build. The compiler leaves a copy of
// itself at the start of a function, and goes on. parking.py is the other end,
// and describes the conversation.

#ifndef COMPILER_OPT_CORE_PARKING_H
#define COMPILER_OPT_CORE_PARKING_H

#include "Trials.h"

namespace compiler_opt::parking {

/// What a parked copy needs of a request. The rest is for the trial.
struct Request {
  /// If it is set, no trial is wanted, but a twin that connects to this name.
  std::string Twin;
  uint64_t MaxSteps = UINT64_MAX;
};

inline bool fromJSON(const llvm::json::Value &Value, Request &Out,
                     llvm::json::Path Path) {
  llvm::json::ObjectMapper Fields(Value, Path);
  return Fields && Fields.mapOptional("twin", Out.Twin) &&
         Fields.mapOptional("max_steps", Out.MaxSteps);
}

/// Leaves a copy that serves \p Host, and outlives the build.
inline llvm::Error park(const llvm::MachineFunction &MF, Channel Host) {
  return process::persist(MF, [&](int) {
    llvm::Expected<pid_t> Copy = process::fork(Role::Parked, Host);
    // Both do, or the compiler's group might be killed before the copy has run.
    if (Copy)
      setpgid(*Copy, 0);
    return Copy.takeError();
  });
}

/// Offers a function to the host. The compiler gets nothing back. Each trial
/// returns from here too, with the text of its request.
inline llvm::Expected<std::optional<std::string>>
offer(llvm::StringRef HostName, const llvm::MachineFunction &MF, Record Offer) {
  Channel Host;
  bool IsWanted;
  if (llvm::Error Problem = Channel::toHost(HostName).moveInto(Host))
    return Problem;
  if (llvm::Error Problem =
          Host.ask<bool>(std::move(Offer).encode(MF)).moveInto(IsWanted))
    return Problem;
  if (!IsWanted)
    return std::nullopt;
  if (llvm::Error Problem = park(MF, std::move(Host)))
    return Problem;

  while (process::is(Role::Parked)) {
    std::optional<Message> Asked = process::Link.receive();
    if (!Asked)
      _exit(0);
    auto Own = process::check(parseLine<Request>(Asked->Body));
    Message Reply = {Message::Data, "{}"};
    if (Own.Twin.empty()) {
      Reply = process::check(trial::run(MF, Own.MaxSteps));
      if (process::is(Role::Trial))
        return std::move(Asked->Body);
    } else {
      while (waitpid(-1, nullptr, WNOHANG) > 0) // Twins that have ended.
        ;
      process::check(park(MF, process::check(Channel::toHost(Own.Twin))));
    }
    process::Link.send(Reply);
  }
  return std::nullopt;
}

} // namespace compiler_opt::parking

#endif // COMPILER_OPT_CORE_PARKING_H
