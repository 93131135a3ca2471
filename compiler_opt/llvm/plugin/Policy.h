// The policy that the compiler's flags name, shared by all of its threads.

#ifndef COMPILER_OPT_POLICY_H
#define COMPILER_OPT_POLICY_H

#include "ModelRunner.h"
#include "RangeModel.h"
#include "llvm/Demangle/Demangle.h"
#include "llvm/TargetParser/Triple.h"
#include <fnmatch.h>

namespace compiler_opt {

/// Reads its folder only when it is first asked something.
class Policy {
public:
  explicit Policy(std::string Folder) : Folder(std::move(Folder)) {}

  /// The triple that it was trained for; empty if it does not say.
  llvm::StringRef target() { return *files().manifest().getString("target"); }

  /// Whether the user's patterns let the policy act on a function.
  bool selects(const llvm::MachineFunction &MF) {
    const llvm::json::Array &Only = *files().manifest().getArray("only");
    const llvm::json::Array &Skip = *files().manifest().getArray("skip");
    return (Only.empty() || matches(Only, MF)) && !matches(Skip, MF);
  }

  /// Whether it is a result of `tune`.
  bool hasPlans() { return files().manifest().getObject("plans"); }

  /// Is null unless it is a range policy.
  const llvm::json::Object *rangeSettings() {
    return files().manifest().getObject("ranges");
  }

  void checkTarget(const llvm::Triple &Target) {
    if (!target().empty() && target().split('-').first != Target.getArchName())
      refuse(Folder + " is a policy for " + target() +
             ", and the compiler's target is " + Target.str() +
             ". Train one for that target.");
  }

  /// Returns the plans for functions of this name by fingerprint, or null.
  const llvm::json::Object *plansOf(const llvm::MachineFunction &MF) {
    const llvm::json::Object *Plans = files().manifest().getObject("plans");
    // In hexadecimal, because a symbol need not be UTF-8.
    return Plans ? Plans->getObject(llvm::toHex(stableName(MF), true))
                 : nullptr;
  }

  /// Returns a runner for one thread's use, until it is given back. Under
  /// ThinLTO the next module takes it over, with its models and encodings.
  /// Null means that the heuristic makes the decisions.
  std::unique_ptr<Runner> borrow(const Decision &First,
                                 const llvm::Triple &Target) {
    if (hasPlans() || rangeSettings())
      return nullptr;
    checkTarget(Target);
    std::lock_guard<std::mutex> Lock(Guard);
    if (!Idle.empty())
      return Idle.pop_back_val();
    if (*Files->manifest().getBoolean("random"))
      return std::make_unique<RandomRunner>();
    return std::make_unique<ModelRunner>(*Files, library(), First);
  }

  /// The same for a range policy.
  std::unique_ptr<RangeModel> borrowRangeModel() {
    std::lock_guard<std::mutex> Lock(Guard);
    return IdleModels.empty() ? std::make_unique<RangeModel>(*Files, library())
                              : IdleModels.pop_back_val();
  }

  void giveBack(std::unique_ptr<RangeModel> Used) {
    std::lock_guard<std::mutex> Lock(Guard);
    IdleModels.push_back(std::move(Used));
  }

  void giveBack(std::unique_ptr<Runner> Used) {
    std::lock_guard<std::mutex> Lock(Guard);
    Idle.push_back(std::move(Used));
  }

private:
  static bool matches(const llvm::json::Array &Patterns,
                      const llvm::MachineFunction &MF) {
    if (Patterns.empty())
      return false;
    std::string Symbol = stableName(MF).str(), Name = llvm::demangle(Symbol);
    return llvm::any_of(Patterns, [&](const llvm::json::Value &Value) {
      std::string Pattern = llvm::fromHex(*Value.getAsString());
      auto Fits = [](const std::string &Pattern, const std::string &Text) {
        return !fnmatch(Pattern.c_str(), Text.c_str(), 0);
      };
      // A C++ name may be given without its parameters.
      return Fits(Pattern, Symbol) || Fits(Pattern, Name) ||
             Fits(Pattern + "(*", Name);
    });
  }

  const Bundle &files() {
    // Once it is read, no lock is taken that a forked copy could wait for.
    std::call_once(Read, [&] { Files.emplace(Folder); });
    return *Files;
  }

  const litert::Library &library() {
    return LiteRt ? *LiteRt : LiteRt.emplace(*Files);
  }

  const std::string Folder;
  std::once_flag Read;
  std::mutex Guard;
  std::optional<Bundle> Files;
  std::optional<litert::Library> LiteRt;
  llvm::SmallVector<std::unique_ptr<Runner>> Idle;
  llvm::SmallVector<std::unique_ptr<RangeModel>> IdleModels;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_POLICY_H
