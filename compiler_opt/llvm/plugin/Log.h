// The log of one module, which plugin_log.py reads and describes.

#ifndef COMPILER_OPT_LOG_H
#define COMPILER_OPT_LOG_H

#include "Errors.h"
#include "Results.h"
#include "Runner.h"
#include "Tensor.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/CodeGen/MachineFunction.h"
#include "llvm/CodeGen/TargetInstrInfo.h"
#include "llvm/CodeGen/TargetSubtargetInfo.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/IR/Function.h"
#include "llvm/Support/CRC.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/raw_ostream.h"
#include "llvm/TargetParser/Triple.h"
#include <set>

namespace compiler_opt {

class Log {
public:
  /// Makes a new file in \p Folder, since one command may run several jobs.
  Log(llvm::StringRef Folder, const llvm::Triple &Target, bool IsDevice)
      : Out(create(Folder), /*shouldClose=*/true) {
    write({{"target", Target.str()},
           {"llvm_version", LLVM_VERSION_STRING},
           {"device", IsDevice}});
  }

  void addDecision(const Decision &Asked, int64_t Action) {
    const UseDefs &Columns = Asked.Instructions();
    for (int32_t Count : Columns.Counts)
      add("instruction_count", Count);
    for (const Instruction &Row : Columns.Instructions) {
      Opcodes.insert(Row.Opcode);
      Row.visit([&](llvm::StringRef Name, auto Value) { add(Name, Value); });
    }
    for (const Tensor &Feature : Asked.State)
      add(Feature);
    // By its first unit, so that all widths of a register have one number.
    const auto &TRI = *Asked.MF.getSubtarget().getRegisterInfo();
    for (llvm::MCRegister One : Asked.Registers)
      add("register", One ? int32_t(*TRI.regunits(One).begin()) + 1 : 0);
    add("index_to_evict", Action);
  }

  void addTrial(int32_t Step, int32_t Column, double Cost) {
    add("trial_step", Step);
    add("trial_column", Column);
    add("trial_cost", Cost);
  }

  /// Counts an eviction for which the ML advisor had no column at all.
  void noteUnobserved() { ++Unobserved; }

  void endFunction(const llvm::MachineFunction &MF,
                   llvm::ArrayRef<Result> Results, bool Decided,
                   llvm::json::Object Notes) {
    llvm::json::Array ResultNames;
    for (const Result &One : Results) {
      ResultNames.push_back(One.Name);
      add("results", One.Value);
    }
    // Not in the JSON, because a symbol need not be UTF-8.
    add({"function", "u1", MF.getName().str()});
    llvm::json::Object Names;
    for (unsigned Opcode : Opcodes)
      Names[std::to_string(Opcode)] =
          MF.getSubtarget().getInstrInfo()->getName(Opcode);
    llvm::json::Array Specs;
    for (const auto &[Name, List] : Lists)
      Specs.push_back(llvm::json::Array{Name, List.Type, List.Bytes.size()});
    write({{"opcodes", std::move(Names)},
           {"results", std::move(ResultNames)},
           {"decided", Decided},
           {"notes", std::move(Notes)},
           {"arrays", std::move(Specs)}});
    for (const auto &Entry : Lists)
      emit(Entry.second.Bytes);
    Lists.clear();
    Opcodes.clear();
  }

  void endModule(bool Unoptimized) {
    write({{"unobserved", Unobserved}, {"unoptimized", Unoptimized}});
    Out << llvm::format_hex_no_prefix(Checksum, 8);
    Out.flush();
  }

private:
  static int create(llvm::StringRef Folder) {
    // A command's few jobs stay in order, and a whole build's search is short.
    for (uint64_t Number = 0;; Number += Number < 16 ? 1 : getpid()) {
      std::string Path = (Folder + "/" + llvm::Twine(Number)).str();
      int File;
      std::error_code Error = llvm::sys::fs::openFileForWrite(
          Path, File, llvm::sys::fs::CD_CreateNew);
      if (!Error)
        return File;
      if (Error != std::errc::file_exists)
        fail("cannot write " + Path + ": " + Error.message());
    }
  }

  /// Adds a value to one of the current function's lists.
  template <typename T> void add(llvm::StringRef Name, T Value) {
    auto [Entry, IsNew] = Lists.try_emplace(Name);
    if (IsNew)
      Entry->second = Tensor::of<T>(Name);
    Entry->second.append(Value);
  }

  void add(const Tensor &Values) {
    auto [Entry, IsNew] = Lists.try_emplace(Values.Name, Values);
    if (!IsNew)
      Entry->second.Bytes += Values.Bytes;
  }

  void write(std::initializer_list<llvm::json::Object::KV> Line) {
    std::string Text;
    llvm::raw_string_ostream(Text)
        << llvm::json::Value(llvm::json::Object(Line)) << '\n';
    emit(Text);
  }

  void emit(llvm::StringRef Bytes) {
    Checksum = llvm::crc32(Checksum, llvm::arrayRefFromStringRef(Bytes));
    Out << Bytes;
  }

  llvm::raw_fd_ostream Out;
  llvm::StringMap<Tensor> Lists;
  std::set<unsigned> Opcodes;
  int64_t Unobserved = 0;
  uint32_t Checksum = 0;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_LOG_H
