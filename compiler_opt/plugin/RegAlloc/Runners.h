// Who may answer a decision, beside a plan: chance, a model, or a host.

#ifndef COMPILER_OPT_REGALLOC_RUNNERS_H
#define COMPILER_OPT_REGALLOC_RUNNERS_H

#include "../Core/Context.h"
#include "Settings.h"

namespace compiler_opt {

/// Takes any legal column, but always the same one for the same decision.
class RandomRunner final : public Runner {
public:
  llvm::Expected<Answer> answer(const Decision &Asked) override {
    uint32_t Lot = Asked.Step;
    for (const Tensor &Feature : Asked.State)
      Lot = llvm::crc32(Lot, llvm::arrayRefFromStringRef(Feature.Bytes));
    llvm::SmallVector<int32_t, 33> Legal = Asked.legalColumns();
    return Answer{Legal[Lot % Legal.size()]};
  }
};

/// Runs an exported policy, binding its inputs by name as LLVM's loader does.
class ModelRunner final : public Runner {
public:
  ModelRunner(Context &Module, const Settings &Own)
      : Module(Module), Own(Own) {}

  bool decides(unsigned Step) const override {
    return int(Step) < Own.MaxDecisions;
  }

  llvm::Expected<Answer> answer(const Decision &Asked) override {
    if (!decides(Asked.Step))
      return Answer();
    if (llvm::Error Problem = Action ? llvm::Error::success() : start(Asked))
      return Problem;
    for (auto [Feature, Input] : State)
      llvm::copy(Asked.State[Feature].Bytes, Input->data<char>());
    if (Encodings)
      if (llvm::Error Problem = Loaded->Encodes->encode(
              Asked.Instructions(), *Asked.MF.getSubtarget().getInstrInfo(),
              Encodings->data<float>()))
        return Problem;
    if (llvm::Error Problem = Loaded->Network->run())
      return Problem;
    int64_t Column = Action->Layout.Type == litert::Element::Int64
                         ? *Action->data<int64_t>()
                         : *Action->data<int32_t>();
    if (!Asked.isLegal(Column))
      return Module.refuse(
          "chose column " + llvm::Twine(Column) +
          ", which is not legal, so the compiler was stopped. Use a policy "
          "that obeys the mask.");
    Answer Given{int32_t(Column)};
    if (Logits)
      Given.Logits = {Logits->data<float>(), Logits->size()};
    return Given;
  }

private:
  /// \p First shows which features the compiler offers.
  llvm::Error start(const Decision &First) {
    if (llvm::Error Problem = Module.models().moveInto(Loaded))
      return Problem;
    for (litert::Buffer &Input : Loaded->Network->Inputs)
      if (llvm::Error Problem = bind(Input, First))
        return Problem;
    Action = output("index_to_evict");
    Logits = output("logits");
    return Action ? llvm::Error::success()
                  : fault("LiteRT does not find the output index_to_evict");
  }

  llvm::Error bind(litert::Buffer &Input, const Decision &First) {
    llvm::StringRef Name = Input.Name;
    Name.consume_front("action_");
    Name.consume_back(":0");
    // LLVM offers these for the sake of TF-Agents, and leaves them zero.
    if (Name == "discount" || Name == "reward" || Name == "step_type")
      return llvm::Error::success();
    bool IsFloat = Input.Layout.Type == litert::Element::Float32;
    bool IsInteger = Input.Layout.Type == litert::Element::Int64;
    if (Name == "encoding" && Loaded->Encodes && IsFloat &&
        Input.size() == First.columns() * Loaded->Encodes->size()) {
      Encodings = &Input;
      return llvm::Error::success();
    }
    for (auto [Index, Feature] : llvm::enumerate(First.State)) {
      bool Fits = Feature.Type == "f4"
                      ? IsFloat && Input.size() == Feature.size<float>()
                      : IsInteger && Input.size() == Feature.size<int64_t>();
      if (Feature.Name == Name && Fits) {
        State.emplace_back(Index, &Input);
        return llvm::Error::success();
      }
    }
    return Module.refuse(
        "reads " + Input.Name + " as " + llvm::Twine(Input.size()) + " of " +
        (IsFloat     ? "float32"
         : IsInteger ? "int64"
                     : "another type") +
        ", which the compiler does not offer. Use a policy that was trained "
        "on this compiler's traces.");
  }

  const litert::Buffer *output(const std::string &LoggingName) const {
    auto Name = Own.Outputs.find(LoggingName);
    for (const litert::Buffer &Output : Loaded->Network->Outputs)
      if (Name != Own.Outputs.end() && Output.Name == Name->second)
        return &Output;
    return nullptr;
  }

  Context &Module;
  const Settings &Own;
  Models *Loaded = nullptr;
  /// A feature's place in the state, and the input that it goes to.
  std::vector<std::pair<size_t, litert::Buffer *>> State;
  litert::Buffer *Encodings = nullptr;
  const litert::Buffer *Action = nullptr, *Logits = nullptr;
};

/// Asks a host, which may overrule any answer and ask for trials. host.py is
/// the other end.
class HostRunner final : public Runner {
public:
  /// The host is told what \p Proposer would answer. It may be null.
  HostRunner(llvm::StringRef Name, Runner *Proposer)
      : Name(Name), Proposer(Proposer) {}

  llvm::Expected<Answer> answer(const Decision &Asked) override {
    llvm::Expected<Answer> Proposed =
        Proposer ? Proposer->answer(Asked) : Answer();
    if (!Proposed)
      return Proposed;
    if (Host.descriptor() < 0)
      if (llvm::Error Problem = Channel::toHost(Name).moveInto(Host))
        return Problem;
    Record Question(llvm::json::Object{{"step", Asked.Step},
                                       {"heuristic", Asked.HeuristicColumn()},
                                       {"proposal", Proposed->Column}});
    Asked.describe(Question);
    for (size_t Column = 0; Column < Asked.columns(); ++Column)
      Question.add("logits", Column < Proposed->Logits.size()
                                 ? Proposed->Logits[Column]
                                 : 0);
    llvm::Expected<Reply> Told =
        Host.ask<Reply>(std::move(Question).encode(Asked.MF));
    if (!Told)
      return Told.takeError();
    return Answer{Told->Column,
                  {},
                  Told->Trials,
                  Told->PolicyInTrials ? Proposer : nullptr};
  }

private:
  struct Reply {
    int Column;
    std::vector<int64_t> Trials;
    bool PolicyInTrials;

    friend bool fromJSON(const llvm::json::Value &Value, Reply &Out,
                         llvm::json::Path Path) {
      llvm::json::ObjectMapper Fields(Value, Path);
      return Fields && Fields.map("column", Out.Column) &&
             Fields.map("trials", Out.Trials) &&
             Fields.map("policy_in_trials", Out.PolicyInTrials);
    }
  };

  const llvm::StringRef Name;
  Runner *const Proposer;
  Channel Host;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_REGALLOC_RUNNERS_H
