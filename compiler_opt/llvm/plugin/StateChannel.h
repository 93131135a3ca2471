// Gets the 21 state features out of LLVM's own ML advisor.
//
// That advisor's only way out is its "interactive" mode: it writes them to
// BASE.out, then blocks until it can read a column from BASE.in. A thread in
// this process plays the other side, so the compiler never waits for another
// process that may have died.

#ifndef COMPILER_OPT_STATECHANNEL_H
#define COMPILER_OPT_STATECHANNEL_H

#include "Tensor.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/Errno.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/JSON.h"
#include <atomic>
#include <cstdio>
#include <fcntl.h>
#include <sys/stat.h>
#include <thread>
#include <unistd.h>
#include <vector>

namespace compiler_opt {

class StateChannel {
public:
  /// Given the state, and which columns are legal, returns a legal column.
  using Responder =
      llvm::function_ref<int64_t(llvm::ArrayRef<Tensor>, const Tensor &Mask)>;

  /// Must come before LLVM's provider is created.
  StateChannel() {
    llvm::sys::fs::createUniquePath("compiler-opt-%%%%%%%%%%%%%%%%", Base,
                                    /*MakeAbsolute=*/true);
    llvm::StringRef Name = "regalloc-evict-interactive-channel-base";
    llvm::cl::Option *Option = llvm::cl::getRegisteredOptions().lookup(Name);
    if (!Option || Option->addOccurrence(0, Name, Base))
      fail("this LLVM has no -" + Name);
  }

  ~StateChannel() {
    pause();
    if (Stream) {
      fclose(Stream);
      close(Answers);
    }
  }

  /// Runs \p MakeAdvisor. The first ML advisor opens the channel.
  void beginFunction(llvm::function_ref<void()> MakeAdvisor) {
    if (Stream) {
      listen(); // LLVM names each function, which would fill an unread pipe.
      MakeAdvisor();
      return;
    }
    // The pipes have names only for this moment, so a kill leaves none behind.
    std::string In = (Base + ".in").str(), Out = (Base + ".out").str();
    Answers = openPipe(In);
    Questions = openPipe(Out);
    Stream = fdopen(Questions, "rb");
    MakeAdvisor();
    unlink(In.c_str());
    unlink(Out.c_str());
    readHeader();
  }

  /// Ends the thread, until it is next needed.
  void pause() {
    if (Listener.joinable()) {
      send(Questions, Goodbye.data(), Goodbye.size());
      Listener.join();
    }
  }

  size_t columns() const { return Mask->size<int64_t>(); }

  /// Runs \p Ask, which calls the ML advisor. \p Respond runs at most once, and
  /// only while \p Ask is blocked, so it may read the allocator's data.
  void exchange(llvm::function_ref<void()> Ask, Responder Respond) {
    listen();
    Current = &Respond;
    Ask();
    Current = nullptr;
  }

private:
  static constexpr llvm::StringLiteral Goodbye = "goodbye\n";

  static int openPipe(const std::string &Path) {
    // Holding both ends means that neither our open nor LLVM's can block.
    int File = mkfifo(Path.c_str(), 0600)
                   ? -1
                   : open(Path.c_str(), O_RDWR | O_CLOEXEC);
    if (File < 0)
      fail("cannot make the pipe " + Path + ": " + llvm::sys::StrError());
    return File;
  }

  static void send(int File, const void *Data, size_t Size) {
    if (llvm::sys::RetryAfterSignal(-1, write, File, Data, Size) < 0)
      fail("cannot write to the advisor: " + llvm::sys::StrError());
  }

  void listen() {
    if (!Listener.joinable())
      Listener = std::thread([this] { serve(); });
  }

  std::string readLine() {
    std::string Line;
    while (Line.empty() || Line.back() != '\n') {
      int Character = getc(Stream);
      if (Character == EOF)
        fail("cannot read from the advisor");
      Line += Character;
    }
    return Line;
  }

  void readHeader() {
    llvm::json::Value Header = llvm::cantFail(llvm::json::parse(readLine()));
    for (const auto &Entry : *Header.getAsObject()->getArray("features")) {
      const llvm::json::Object &Spec = *Entry.getAsObject();
      llvm::StringRef Name = *Spec.getString("name");
      llvm::StringRef Type = *Spec.getString("type");
      if (Type != "float" && Type != "int64_t")
        fail("the advisor's " + Name + " has the unexpected type " + Type);
      bool IsFloat = Type == "float";
      size_t Size = IsFloat ? sizeof(float) : sizeof(int64_t);
      for (const llvm::json::Value &Length : *Spec.getArray("shape"))
        Size *= *Length.getAsInteger();
      State.push_back(IsFloat ? Tensor::of<float>(Name)
                              : Tensor::of<int64_t>(Name));
      State.back().Bytes.resize(Size);
    }
    for (const Tensor &Feature : State)
      if (Feature.Name == "mask")
        Mask = &Feature;
    if (!Mask)
      fail("the advisor has no mask");
  }

  void serve() {
    for (std::string Line = readLine(); Line != Goodbye; Line = readLine()) {
      // The other lines name the function, or end an observation.
      if (!llvm::StringRef(Line).starts_with("{\"observation\""))
        continue;
      for (Tensor &Feature : State)
        if (fread(Feature.Bytes.data(), Feature.Bytes.size(), 1, Stream) != 1)
          fail("cannot read from the advisor");
      int64_t Column = (*Current.load())(State, *Mask);
      send(Answers, &Column, sizeof(Column));
    }
  }

  llvm::SmallString<128> Base;
  int Answers = -1;
  int Questions = -1;
  FILE *Stream = nullptr;
  std::vector<Tensor> State;
  const Tensor *Mask = nullptr;
  std::atomic<const Responder *> Current = nullptr;
  std::thread Listener;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_STATECHANNEL_H
