// The policy that the compiler's flags name, shared by all of its threads.

#ifndef COMPILER_OPT_POLICY_H
#define COMPILER_OPT_POLICY_H

#include "ModelRunner.h"
#include "llvm/TargetParser/Triple.h"

namespace compiler_opt {

/// Reads its folder only when it is first asked something.
class Policy {
public:
  explicit Policy(std::string Folder) : Folder(std::move(Folder)) {}

  /// The triple that it was trained for; empty if it does not say.
  llvm::StringRef target() { return *files().manifest().getString("target"); }

  /// Returns a runner for one thread's use, until it is given back. Under
  /// ThinLTO the next module takes it over, with its models and encodings.
  std::unique_ptr<Runner> borrow(const Decision &First,
                                 const llvm::Triple &Target) {
    if (!target().empty() && target().split('-').first != Target.getArchName())
      refuse(Folder + " is a policy for " + target() +
             ", and the compiler's target is " + Target.str() +
             ". Train one for that target.");
    std::lock_guard<std::mutex> Lock(Guard);
    if (!Idle.empty())
      return Idle.pop_back_val();
    if (*Files->manifest().getBoolean("random"))
      return std::make_unique<RandomRunner>();
    if (!LiteRt)
      LiteRt.emplace(*Files);
    return std::make_unique<ModelRunner>(*Files, *LiteRt, First);
  }

  void giveBack(std::unique_ptr<Runner> Used) {
    std::lock_guard<std::mutex> Lock(Guard);
    Idle.push_back(std::move(Used));
  }

private:
  const Bundle &files() {
    std::lock_guard<std::mutex> Lock(Guard);
    return Files ? *Files : Files.emplace(Folder);
  }

  const std::string Folder;
  std::mutex Guard;
  std::optional<Bundle> Files;
  std::optional<litert::Library> LiteRt;
  llvm::SmallVector<std::unique_ptr<Runner>> Idle;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_POLICY_H
