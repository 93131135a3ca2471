// A clang plugin that, as it loads, prints LLVM's version and then the name of
// each opcode of the target COMPILER_OPT_TARGET, a line each, from number 0.
//
// It stands apart from Plugin.cpp because it needs much less of LLVM, and so
// works with builds that cannot collect.

#include "llvm/Config/llvm-config.h"
#include "llvm/MC/MCInstrInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/raw_ostream.h"
#include <cstdlib>

using namespace llvm;

[[gnu::constructor]] static void printOpcodes() {
  const char *Name = std::getenv("COMPILER_OPT_TARGET");
  if (!Name)
    return;
  Triple Wanted(Name);
  std::string Error;
  outs() << "LLVM " LLVM_VERSION_STRING "\n";
  if (const Target *Found = TargetRegistry::lookupTarget("", Wanted, Error)) {
    std::unique_ptr<MCInstrInfo> Opcodes(Found->createMCInstrInfo());
    for (unsigned Opcode = 0; Opcode < Opcodes->getNumOpcodes(); ++Opcode)
      outs() << Opcodes->getName(Opcode) << '\n';
  }
  outs().flush();
}
