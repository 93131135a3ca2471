// The compiler's end of the socket to a policy's host. host.py is the other
// end, and describes the messages.

#ifndef COMPILER_OPT_HOST_H
#define COMPILER_OPT_HOST_H

#include "Instructions.h"
#include "Tensor.h"
#include "llvm/CodeGen/MachineFunction.h"
#include "llvm/CodeGen/TargetInstrInfo.h"
#include "llvm/CodeGen/TargetSubtargetInfo.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/Support/Errno.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/Signals.h"
#include "llvm/Target/TargetMachine.h"
#include <sys/socket.h>
#include <unistd.h>

namespace compiler_opt {

struct Answer {
  /// In place of a column: whatever register the heuristic chose.
  static constexpr int32_t Heuristic = -1;
  /// In place of a column: the host has an error to report, so end quietly.
  static constexpr int32_t Quit = -2;

  int32_t Column = Heuristic;
  /// Whether the host goes on deciding in a trial, or the heuristic takes over.
  int32_t AsksInTrials = 0;
  /// A bit for each column to try out first, in a copy of this process.
  uint64_t Trials = 0;
};

class Host {
public:
  explicit Host(int Socket) : Socket(Socket) {}

  /// Must come before a function's first question.
  void beginFunction(const llvm::MachineFunction &MF,
                     llvm::ArrayRef<Tensor> State) {
    if (!Greeted)
      greet(MF, State);
    send('F', MF.getName());
  }

  bool wantsInstructions() const { return WantsInstructions; }

  Answer ask(int32_t Heuristic, llvm::ArrayRef<Tensor> State,
             const UseDefs &Columns) {
    std::string Question(bytes(&Heuristic, 1));
    for (const Tensor &Feature : State)
      Question += Feature.Bytes;
    if (WantsInstructions) {
      Question += bytes(Columns.Counts.data(), Columns.Counts.size());
      Question +=
          bytes(Columns.Instructions.data(), Columns.Instructions.size());
    }
    send('Q', Question);
    return receive();
  }

  void endFunction(double Score) { send('S', bytes(&Score, 1)); }

private:
  template <typename T>
  static llvm::StringRef bytes(const T *Values, size_t Count) {
    return {reinterpret_cast<const char *>(Values), Count * sizeof(T)};
  }

  void greet(const llvm::MachineFunction &MF, llvm::ArrayRef<Tensor> State) {
    llvm::json::Array Features, Fields;
    for (const Tensor &Feature : State)
      Features.push_back(
          llvm::json::Array{Feature.Name, Feature.Type, Feature.Bytes.size()});
    Instruction().visit([&](llvm::StringRef Name, auto Value) {
      Fields.push_back(
          llvm::json::Array{Name, Tensor::of<decltype(Value)>(Name).Type});
    });
    std::string Text;
    llvm::raw_string_ostream Out(Text);
    Out << llvm::json::Value(
        llvm::json::Object{{"target", MF.getTarget().getTargetTriple().str()},
                           {"llvm_version", LLVM_VERSION_STRING},
                           {"state", std::move(Features)},
                           {"instruction", std::move(Fields)}});
    const llvm::TargetInstrInfo &TII = *MF.getSubtarget().getInstrInfo();
    for (unsigned Opcode = 0; Opcode < TII.getNumOpcodes(); ++Opcode)
      Out << '\n' << TII.getName(Opcode);
    send('H', Text);
    WantsInstructions = receive().Column;
    Greeted = true;
  }

  void send(uint32_t Kind, llvm::StringRef Payload) {
    uint32_t Header[] = {Kind, uint32_t(Payload.size())};
    std::string Message = (bytes(Header, 2) + Payload).str();
    for (llvm::StringRef Rest = Message; !Rest.empty();) {
      ssize_t Sent = llvm::sys::RetryAfterSignal(
          -1, ::send, Socket, Rest.data(), Rest.size(), MSG_NOSIGNAL);
      if (Sent <= 0)
        lost();
      Rest = Rest.drop_front(Sent);
    }
  }

  Answer receive() {
    Answer Received;
    if (llvm::sys::RetryAfterSignal(-1, recv, Socket, &Received,
                                    sizeof(Received),
                                    MSG_WAITALL) != sizeof(Received))
      lost();
    if (Received.Column == Answer::Quit) {
      llvm::sys::RunInterruptHandlers(); // Removes a half-written object.
      _exit(1);
    }
    return Received;
  }

  [[noreturn]] static void lost() {
    fail("the process that runs the policy has ended");
  }

  const int Socket;
  bool Greeted = false;
  bool WantsInstructions = false;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_HOST_H
