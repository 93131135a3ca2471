// Chooses the decisions and the columns that a trace records outcomes of.

#ifndef COMPILER_OPT_SAMPLING_H
#define COMPILER_OPT_SAMPLING_H

#include "Runner.h"
#include "llvm/Support/xxhash.h"
#include <cmath>
#include <random>

namespace compiler_opt {

/// Serves one function. A copy of the compiler first allocates it to the end,
/// to see how hot each decision is; the sample is drawn from its survey.
class Sampler {
public:
  /// The sample follows from \p Name, so collecting again gives the same trace.
  explicit Sampler(llvm::StringRef Name) : Lots(llvm::xxh3_64bits(Name)) {}

  /// Adds a decision to the survey, in the copy.
  void survey(const Decision &Asked, int32_t Taken) {
    auto Others = alternatives(Asked, Taken);
    // What a choice can gain is bounded by the runner-up more than by the rest.
    Survey.push_back({Others.empty() ? 0 : std::sqrt(Others.front().first),
                      int32_t(std::min(Others.size(), ColumnsPerDecision))});
  }

  llvm::StringRef report() const {
    return bytesOf(Survey.data(), Survey.size());
  }

  /// Shares \p Trials among the decisions in the copy's report.
  void draw(llvm::StringRef Report, unsigned Trials) {
    Survey.resize(Report.size() / sizeof(Surveyed));
    llvm::copy(Report, reinterpret_cast<char *>(Survey.data()));
    std::vector<std::pair<double, unsigned>> Queue;
    for (auto [Step, One] : llvm::enumerate(Survey))
      if (One.Columns)
        Queue.emplace_back(wait() / (One.Heat + Tiny), Step);
    llvm::sort(Queue);
    for (auto [Wait, Step] : Queue)
      Trials -= Counts[Step] = std::min<unsigned>(Trials, Survey[Step].Columns);
  }

  /// Returns a bit for each column to try. Evicting nothing comes first, and
  /// then the registers whose occupants run seldom are the likeliest.
  uint64_t columns(const Decision &Asked, int32_t Taken) {
    unsigned Count = Counts.lookup(Asked.Step);
    if (!Count)
      return 0;
    auto Others = alternatives(Asked, Taken);
    for (auto &[Key, Column] : Others)
      Key = size_t(Column) + 1 == Asked.columns() ? 0 : wait() * (Key + Tiny);
    llvm::sort(Others);
    uint64_t Bits = 0;
    for (auto [Key, Column] : llvm::ArrayRef(Others).take_front(Count))
      Bits |= uint64_t(1) << Column;
    return Bits;
  }

private:
  static constexpr size_t ColumnsPerDecision = 2;
  static constexpr double Tiny = 1e-9;

  struct Surveyed {
    float Heat;
    int32_t Columns;
  };

  /// Returns the other legal columns, each after the total frequency of its
  /// instructions, and in that order.
  static std::vector<std::pair<float, int32_t>>
  alternatives(const Decision &Asked, int32_t Taken) {
    std::vector<std::pair<float, int32_t>> Found;
    if (Taken < 0)
      return Found;
    const UseDefs &All = Asked.Instructions();
    llvm::ArrayRef<Instruction> Rest = All.Instructions;
    for (auto [Column, Count] : llvm::enumerate(All.Counts)) {
      float Total = 0;
      for (const Instruction &Row : Rest.take_front(Count))
        Total += Row.Frequency;
      Rest = Rest.drop_front(Count);
      if (Asked.isLegal(Column) &&
          Asked.Registers[Column] != Asked.Registers[Taken])
        Found.emplace_back(Total, Column);
    }
    llvm::sort(Found);
    return Found;
  }

  /// An exponential lot. Sorting by lot over weight draws without replacement.
  /// The standard distributions differ between C++ libraries.
  double wait() { return -std::log((Lots() + 0.5) / 0x1p32); }

  std::mt19937 Lots;
  std::vector<Surveyed> Survey;
  llvm::DenseMap<unsigned, unsigned> Counts;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_SAMPLING_H
