// Runs a range policy, which proposes plans for a function.

#ifndef COMPILER_OPT_RANGEMODEL_H
#define COMPILER_OPT_RANGEMODEL_H

#include "Encoder.h"
#include "LiteRt.h"
#include "RangeFeatures.h"

namespace compiler_opt {

/// A policy's plans for one function, the most promising first.
struct Proposals {
  std::vector<unsigned> Numbers;
  /// By range, then by proposal: the shift of its weight and of its priority.
  std::vector<float> Shifts;
  std::vector<int> CalleeSavedCosts;

  size_t size() const { return CalleeSavedCosts.size(); }

  /// In the form that PlanRunner takes.
  llvm::json::Object plan(size_t Which) const {
    llvm::json::Array Tables[2];
    for (auto [Row, Number] : llvm::enumerate(Numbers))
      for (size_t Kind : {0, 1})
        // NaN fails the comparison, and so changes nothing.
        if (float Shift = Shifts[2 * (Row * size() + Which) + Kind];
            std::abs(Shift) > 0)
          Tables[Kind].push_back(llvm::json::Array{Number, Shift});
    return llvm::json::Object{{"weights", std::move(Tables[0])},
                              {"priorities", std::move(Tables[1])},
                              {"choices", llvm::json::Array()},
                              {"callee_saved_cost", CalleeSavedCosts[Which]}};
  }
};

/// Serves one thread at a time.
class RangeModel {
public:
  RangeModel(const Bundle &Files, const litert::Library &LiteRt)
      : Content(Files.read("policy.tflite")),
        Model(LiteRt, Content->getBuffer()) {
    for (const llvm::json::Value &Cost :
         *Files.manifest().getObject("ranges")->getArray("callee_saved_costs"))
      CalleeSavedCosts.push_back(*Cost.getAsInteger());
    if (const auto *Settings = Files.manifest().getObject("encoder"))
      Columns.emplace(Files, LiteRt, *Settings);
    for (litert::Buffer &Input : Model.Inputs)
      (llvm::StringRef(Input.Name).ends_with("_encoding:0") ? Encodings
                                                            : Features) =
          &Input;
    Batch = Features ? Features->size() / RangeFeatures::Width : 0;
    if (!Batch || Features->size() != Batch * RangeFeatures::Width ||
        (Encodings ? Encodings->size() : 0) !=
            (Columns ? Batch * Columns->size() : 0) ||
        Model.Outputs.front().size() != 2 * Batch * CalleeSavedCosts.size())
      refuse(Files.folder() + " has a model that differs from its metadata. "
                              "Restore it from a copy, or train it again.");
  }

  Proposals propose(const RangeFeatures &Described,
                    const llvm::TargetInstrInfo &TII) {
    llvm::ArrayRef<RangeFeatures::Row> Rows = Described.rows();
    const size_t Size = Columns ? Columns->size() : 0;
    std::vector<float> Encoded(Rows.size() * Size);
    if (Columns)
      Columns->encode(Described.instructions(), TII, Encoded.data());
    Proposals Made{{}, {}, CalleeSavedCosts};
    for (size_t First = 0; First < Rows.size(); First += Batch) {
      size_t Count = std::min(Batch, Rows.size() - First);
      float *Next = Features->data<float>();
      for (const RangeFeatures::Row &One : Rows.slice(First, Count)) {
        Made.Numbers.push_back(One.Number);
        Next = llvm::copy(One.Values, Next);
      }
      if (Columns)
        std::copy_n(&Encoded[First * Size], Count * Size,
                    Encodings->data<float>());
      Model.run();
      std::copy_n(Model.Outputs.front().data<float>(), 2 * Count * Made.size(),
                  std::back_inserter(Made.Shifts));
    }
    return Made;
  }

private:
  const std::unique_ptr<llvm::MemoryBuffer> Content;
  litert::Model Model;
  std::optional<Encoder> Columns;
  litert::Buffer *Features = nullptr, *Encodings = nullptr;
  /// How many ranges the model takes at once.
  size_t Batch;
  std::vector<int> CalleeSavedCosts;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_RANGEMODEL_H
