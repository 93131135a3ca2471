// Gets the 21 state features out of LLVM's own ML advisor, by standing in for
// the model that the advisor would run.

#ifndef COMPILER_OPT_STATEREADER_H
#define COMPILER_OPT_STATEREADER_H

#include "Internals.h"
#include "Tensor.h"
#include "llvm/ADT/STLFunctionalExtras.h"

namespace compiler_opt {

class StateReader final : public llvm::MLModelRunner {
public:
  /// Makes \p Provider's advisors write to a new reader, which it then owns.
  static StateReader &attach(llvm::RegAllocEvictionAdvisorProvider *Provider,
                             llvm::LLVMContext &Context) {
    internals::MLProvider &Real = internals::MLProvider::of(Provider);
    auto *Reader = new StateReader(Context, Real.Features);
    Real.Runner.reset(Reader);
    return *Reader;
  }

  /// The mask comes first.
  llvm::ArrayRef<Tensor> state() const { return State; }

  size_t columns() const { return State.front().size<int64_t>(); }

  /// Runs \p Ask, which calls an ML advisor. If that finds a legal column, it
  /// fills in the state and calls \p Respond for the column to take.
  void exchange(llvm::function_ref<void()> Ask,
                llvm::function_ref<int64_t()> Respond) {
    Responder = Respond;
    Ask();
    Responder = nullptr;
  }

private:
  StateReader(llvm::LLVMContext &Context,
              llvm::ArrayRef<llvm::TensorSpec> Features)
      : MLModelRunner(Context, Kind::Interactive, Features.size()),
        State(Features.size()) {
    for (auto [Index, Spec] : llvm::enumerate(Features)) {
      bool IsFloat = Spec.isElementType<float>();
      if (!IsFloat && !Spec.isElementType<int64_t>())
        fail("the advisor's " + Spec.name() + " has an unexpected type");
      Tensor &Feature = State[Index];
      Feature = IsFloat ? Tensor::of<float>(Spec.name())
                        : Tensor::of<int64_t>(Spec.name());
      Feature.Bytes.resize(Spec.getTotalTensorBufferSize());
      setUpBufferForTensor(Index, Spec, Feature.Bytes.data());
    }
  }

  void *evaluateUntyped() override {
    Column = Responder();
    return &Column;
  }

  std::vector<Tensor> State;
  llvm::function_ref<int64_t()> Responder;
  int64_t Column = 0;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_STATEREADER_H
