// Runs an exported policy, binding its inputs by name as LLVM's loader does.

#ifndef COMPILER_OPT_MODELRUNNER_H
#define COMPILER_OPT_MODELRUNNER_H

#include "Encoder.h"
#include "LiteRt.h"
#include "Runner.h"
#include "llvm/CodeGen/TargetSubtargetInfo.h"
#include <optional>

namespace compiler_opt {

class ModelRunner final : public Runner {
public:
  /// \p First shows which features the compiler offers.
  ModelRunner(const Bundle &Files, const litert::Library &LiteRt,
              const Decision &First)
      : Files(Files), Content(Files.read("policy.tflite")),
        Model(LiteRt, Content->getBuffer()),
        MaxDecisions(*Files.manifest().getInteger("max_decisions")) {
    if (const auto *Settings = Files.manifest().getObject("encoder"))
      Columns.emplace(Files, LiteRt, *Settings);
    for (litert::Buffer &Input : Model.Inputs)
      bind(Input, First);
    Action = output("index_to_evict");
    Logits = output("logits");
  }

  Answer answer(const Decision &Asked) override {
    if (!decides(Asked.Step))
      return {};
    for (auto [Feature, Input] : State)
      llvm::copy(Asked.State[Feature].Bytes, Input->data<char>());
    if (Encodings)
      Columns->encode(Asked.Instructions(),
                      *Asked.MF.getSubtarget().getInstrInfo(),
                      Encodings->data<float>());
    Model.run();
    int64_t Column = Action->Layout.Type == litert::Element::Int64
                         ? *Action->data<int64_t>()
                         : *Action->data<int32_t>();
    if (!Asked.isLegal(Column))
      refuse(Files.folder() + " chose column " + llvm::Twine(Column) +
             ", which is not legal, so the compiler was stopped. Use a policy "
             "that obeys the mask.");
    return {int32_t(Column)};
  }

  bool decides(unsigned Step) const override { return Step < MaxDecisions; }

  llvm::ArrayRef<float> logits() const override {
    if (!Logits)
      return {};
    return {Logits->data<float>(), Logits->size()};
  }

private:
  void bind(litert::Buffer &Input, const Decision &First) {
    llvm::StringRef Name = Input.Name;
    Name.consume_front("action_");
    Name.consume_back(":0");
    // LLVM offers these for the sake of TF-Agents, and leaves them zero.
    if (Name == "discount" || Name == "reward" || Name == "step_type")
      return;
    bool IsFloat = Input.Layout.Type == litert::Element::Float32;
    bool IsInteger = Input.Layout.Type == litert::Element::Int64;
    if (Name == "encoding" && Columns && IsFloat &&
        Input.size() == First.columns() * Columns->size()) {
      Encodings = &Input;
      return;
    }
    for (auto [Index, Feature] : llvm::enumerate(First.State)) {
      bool Fits = Feature.Type == "f4"
                      ? IsFloat && Input.size() == Feature.size<float>()
                      : IsInteger && Input.size() == Feature.size<int64_t>();
      if (Feature.Name == Name && Fits) {
        State.emplace_back(Index, &Input);
        return;
      }
    }
    refuse(Files.folder() + " reads " + Input.Name + " as " +
           llvm::Twine(Input.size()) + " of " +
           (IsFloat     ? "float32"
            : IsInteger ? "int64"
                        : "another type") +
           ", which the compiler does not offer. Use a policy that was trained "
           "on this compiler's traces.");
  }

  /// bundle.py has checked that the model has each output that it lists.
  const litert::Buffer *output(llvm::StringRef LoggingName) const {
    auto Name = Files.manifest().getObject("outputs")->getString(LoggingName);
    if (!Name)
      return nullptr;
    for (const litert::Buffer &Output : Model.Outputs)
      if (Output.Name == *Name)
        return &Output;
    fail("LiteRT does not find the output " + *Name);
  }

  const Bundle &Files;
  const std::unique_ptr<llvm::MemoryBuffer> Content;
  litert::Model Model;
  const unsigned MaxDecisions;
  std::optional<Encoder> Columns;
  /// A feature's place in the state, and the input that it goes to.
  std::vector<std::pair<size_t, litert::Buffer *>> State;
  litert::Buffer *Encodings = nullptr;
  const litert::Buffer *Action, *Logits;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_MODELRUNNER_H
