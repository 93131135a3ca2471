// One end of a socket: to a host, or between a trial and whoever started it.
// messages.py describes the messages.

#ifndef COMPILER_OPT_CORE_CHANNEL_H
#define COMPILER_OPT_CORE_CHANNEL_H

#include "Errors.h"
#include "Record.h"
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

namespace compiler_opt {

struct Message {
  enum Kinds : uint64_t { Data, Progress, Failure, Error } Kind = Data;
  std::string Body;

  std::string header() const {
    uint64_t Words[] = {Kind, Body.size()};
    return bytesOf(Words, 2).str();
  }
};

/// Turns errno into an error, which its receiver words.
inline llvm::Error systemError() {
  return llvm::errorCodeToError(llvm::errnoAsErrorCode());
}

/// Owns its descriptor.
class Channel {
public:
  static constexpr int TickMilliseconds = 250;

  Channel() = default;
  Channel(Channel &&Other) { *this = std::move(Other); }
  Channel &operator=(Channel &&Other) {
    std::swap(Socket, Other.Socket);
    return *this;
  }
  ~Channel() {
    if (Socket >= 0)
      close(Socket);
  }

  int descriptor() const { return Socket; }

  static llvm::Error pair(Channel &First, Channel &Second) {
    int Ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, Ends))
      return systemError();
    First.Socket = Ends[0];
    Second.Socket = Ends[1];
    return First.lift() && Second.lift() ? llvm::Error::success()
                                         : systemError();
  }

  /// Connects by name, since a wrapper script may close what it inherits.
  static llvm::Expected<Channel> toHost(llvm::StringRef Name) {
    Channel Made;
    Made.Socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (Made.Socket < 0 || !Made.lift())
      return fault("cannot open a socket: " + llvm::sys::StrError());
    sockaddr_un Address = {AF_UNIX}; // A leading zero means that it is no file.
    Name = Name.take_front(sizeof(Address.sun_path) - 1);
    llvm::copy(Name, Address.sun_path + 1);
    if (connect(Made.Socket, reinterpret_cast<sockaddr *>(&Address),
                offsetof(sockaddr_un, sun_path) + 1 + Name.size()))
      return lost();
    return Made;
  }

  /// If the other end has gone, the next `receive` says so.
  void send(const Message &Out) const {
    const std::string Bytes = Out.header() + Out.Body;
    llvm::StringRef Rest = Bytes;
    for (ssize_t Sent = 0;
         Sent >= 0 && !(Rest = Rest.drop_front(Sent)).empty();)
      Sent = llvm::sys::RetryAfterSignal(-1, ::send, Socket, Rest.data(),
                                         Rest.size(), MSG_NOSIGNAL);
  }

  /// Returns nothing if the other end has gone, or if \p GoesOn returns false.
  /// That is called after each tick of silence.
  std::optional<Message>
  receive(llvm::function_ref<bool()> GoesOn = nullptr) const {
    uint64_t Header[2];
    if (!read(reinterpret_cast<char *>(Header), sizeof(Header), GoesOn))
      return std::nullopt;
    Message In{Message::Kinds(Header[0]), std::string(Header[1], 0)};
    if (!read(In.Body.data(), In.Body.size(), GoesOn))
      return std::nullopt;
    return In;
  }

  /// Sends a record to a host, and returns its answer.
  template <typename T> llvm::Expected<T> ask(std::string Question) const {
    send({Message::Data, std::move(Question)});
    std::optional<Message> Reply = receive();
    if (!Reply)
      return lost();
    if (Reply->Kind == Message::Error)
      return llvm::createStringError(Reply->Body);
    return parseLine<T>(Reply->Body);
  }

private:
  static llvm::Error lost() {
    return fault("the process that asks for trials has ended");
  }

  /// In the place of a closed standard stream, it would get LLVM's messages.
  bool lift() {
    if (Socket <= STDERR_FILENO) {
      Channel Low = std::move(*this);
      Socket = fcntl(Low.Socket, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    }
    return Socket >= 0;
  }

  bool read(char *To, size_t Size, llvm::function_ref<bool()> GoesOn) const {
    for (ssize_t Got; Size; To += Got, Size -= Got) {
      pollfd Wanted = {Socket, POLLIN, 0};
      while (GoesOn && llvm::sys::RetryAfterSignal(-1, poll, &Wanted, 1,
                                                   TickMilliseconds) <= 0)
        if (!GoesOn())
          return false;
      Got = llvm::sys::RetryAfterSignal(-1, ::read, Socket, To, Size);
      if (Got <= 0)
        return false;
    }
    return true;
  }

  int Socket = -1;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_CORE_CHANNEL_H
