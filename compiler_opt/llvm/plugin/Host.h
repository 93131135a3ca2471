// The compiler's end of the socket to a host, which may overrule any answer and
// ask for trials. host.py is the other end, and describes the messages.

#ifndef COMPILER_OPT_HOST_H
#define COMPILER_OPT_HOST_H

#include "Runner.h"
#include "Socket.h"
#include "llvm/CodeGen/TargetInstrInfo.h"
#include "llvm/CodeGen/TargetSubtargetInfo.h"
#include "llvm/Support/JSON.h"
#include "llvm/Target/TargetMachine.h"

namespace compiler_opt {

class Host final : public Runner {
public:
  /// The host is told what \p Proposer would answer.
  Host(llvm::StringRef Name, Runner &Proposer, const Decision &First)
      : Socket(sockets::connectTo(Name, SOCK_STREAM)), Proposer(Proposer) {
    greet(First);
  }

  ~Host() override { close(Socket); }

  Answer answer(const Decision &Asked) override {
    if (!Asked.Step)
      send('F', Asked.MF.getName());
    int32_t Columns[] = {Asked.HeuristicColumn(),
                         Proposer.answer(Asked).Column};
    std::vector<float> Logits = Proposer.logits();
    Logits.resize(Asked.columns());
    std::string Question(bytesOf(Columns, 2));
    Question += bytesOf(Logits.data(), Logits.size());
    for (const Tensor &Feature : Asked.State)
      Question += Feature.Bytes;
    if (WantsInstructions) {
      const UseDefs &All = Asked.Instructions();
      Question += bytesOf(All.Counts.data(), All.Counts.size());
      Question += bytesOf(All.Instructions.data(), All.Instructions.size());
    }
    send('Q', Question);
    return receive();
  }

  bool decides(unsigned) const override { return true; }

  /// Takes what `asBytes` made of a trial's results.
  void endTrial(llvm::StringRef Report) { send('T', Report); }

private:
  /// In place of a column: the host has an error to report, so end quietly.
  static constexpr int32_t Quit = -2;

  void greet(const Decision &First) {
    llvm::json::Array Features, Fields;
    for (const Tensor &Feature : First.State)
      Features.push_back(
          llvm::json::Array{Feature.Name, Feature.Type, Feature.Bytes.size()});
    Instruction().visit([&](llvm::StringRef Name, auto Value) {
      Fields.push_back(
          llvm::json::Array{Name, Tensor::of<decltype(Value)>(Name).Type});
    });
    std::string Text;
    llvm::raw_string_ostream Out(Text);
    Out << llvm::json::Value(llvm::json::Object{
        {"target", First.MF.getTarget().getTargetTriple().str()},
        {"llvm_version", LLVM_VERSION_STRING},
        {"state", std::move(Features)},
        {"instruction", std::move(Fields)}});
    const llvm::TargetInstrInfo &TII = *First.MF.getSubtarget().getInstrInfo();
    for (unsigned Opcode = 0; Opcode < TII.getNumOpcodes(); ++Opcode)
      Out << '\n' << TII.getName(Opcode);
    send('H', Text);
    WantsInstructions = receive().Column;
  }

  void send(uint32_t Kind, llvm::StringRef Payload) {
    uint32_t Header[] = {Kind, uint32_t(Payload.size())};
    if (!sockets::sendAll(Socket, (bytesOf(Header, 2) + Payload).str()))
      sockets::lost();
  }

  Answer receive() {
    Answer Received;
    if (llvm::sys::RetryAfterSignal(-1, recv, Socket, &Received,
                                    sizeof(Received),
                                    MSG_WAITALL) != sizeof(Received))
      sockets::lost();
    if (Received.Column == Quit)
      quit("");
    return Received;
  }

  const int Socket;
  Runner &Proposer;
  bool WantsInstructions = false;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_HOST_H
