// Connects to the Python process that started the compiler.

#ifndef COMPILER_OPT_SOCKET_H
#define COMPILER_OPT_SOCKET_H

#include "Errors.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/Errno.h"
#include <sys/socket.h>
#include <sys/un.h>

namespace compiler_opt::sockets {

[[noreturn]] inline void lost() {
  fail("the process that asks for trials has ended");
}

/// Connects by name, since a wrapper script may close what it inherits.
inline int connectTo(llvm::StringRef Name, int Type) {
  int Socket = socket(AF_UNIX, Type | SOCK_CLOEXEC, 0);
  sockaddr_un Address = {AF_UNIX}; // A leading zero means that it is no file.
  Name = Name.take_front(sizeof(Address.sun_path) - 1);
  llvm::copy(Name, Address.sun_path + 1);
  if (connect(Socket, reinterpret_cast<sockaddr *>(&Address),
              offsetof(sockaddr_un, sun_path) + 1 + Name.size()))
    lost();
  return Socket;
}

/// Returns false if the other end has gone.
inline bool sendAll(int Socket, llvm::StringRef Rest) {
  while (!Rest.empty()) {
    ssize_t Sent = llvm::sys::RetryAfterSignal(-1, ::send, Socket, Rest.data(),
                                               Rest.size(), MSG_NOSIGNAL);
    if (Sent <= 0)
      return false;
    Rest = Rest.drop_front(Sent);
  }
  return true;
}

} // namespace compiler_opt::sockets

#endif // COMPILER_OPT_SOCKET_H
