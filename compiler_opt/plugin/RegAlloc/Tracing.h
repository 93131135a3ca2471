// Records a function's decisions for a trace, and chooses those that get
// trials.

#ifndef COMPILER_OPT_REGALLOC_TRACING_H
#define COMPILER_OPT_REGALLOC_TRACING_H

#include "Decision.h"
#include "llvm/Support/xxhash.h"
#include <random>

namespace compiler_opt {

class Tracer final : public Watcher {
public:
  void decided(const Decision &Asked, const Answer &Given) override {
    Asked.describe(Trace);
    Trace.add("index_to_evict", int64_t(Asked.taken(Given)));
  }

  Record finish(const Cost &) override { return std::move(Trace); }

private:
  Record Trace;
};

/// Returns the other legal columns, each after the total frequency of its
/// instructions, and in that order.
inline std::vector<std::pair<float, int32_t>>
alternatives(const Decision &Asked, int32_t Taken) {
  std::vector<std::pair<float, int32_t>> Found;
  if (Taken < 0)
    return Found;
  const Sequences &All = Asked.Instructions();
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

/// How hot each of a function's decisions is, and how many columns it can try.
/// A trial finds that out by allocating the function to its end.
struct Survey final : Watcher {
  static constexpr size_t ColumnsPerDecision = 2;
  std::vector<double> Heats;
  std::vector<int> Columns;

  bool watchesAll() const override { return true; }

  void decided(const Decision &Asked, const Answer &Given) override {
    auto Others = alternatives(Asked, Asked.taken(Given));
    // What a choice can gain is bounded by the runner-up more than by the rest.
    Heats.push_back(Others.empty() ? 0 : std::sqrt(Others.front().first));
    Columns.push_back(std::min(Others.size(), ColumnsPerDecision));
  }

  Record finish(const Cost &) override {
    return llvm::json::Object{{"heats", Heats}, {"columns", Columns}};
  }
};

inline bool fromJSON(const llvm::json::Value &Value, Survey &Out,
                     llvm::json::Path Path) {
  llvm::json::ObjectMapper Fields(Value, Path);
  return Fields && Fields.map("heats", Out.Heats) &&
         Fields.map("columns", Out.Columns);
}

/// Serves one function.
class Sampler {
public:
  /// Shares \p Trials among the decisions. The sample follows from \p Name, so
  /// collecting again gives the same trace.
  Sampler(llvm::StringRef Name, const Survey &Seen, unsigned Trials)
      : Lots(llvm::xxh3_64bits(Name)) {
    std::vector<std::pair<double, unsigned>> Queue;
    for (auto [Step, Heat, Columns] : llvm::enumerate(Seen.Heats, Seen.Columns))
      if (Columns)
        Queue.emplace_back(wait() / (Heat + Tiny), Step);
    llvm::sort(Queue);
    for (auto [Wait, Step] : Queue)
      Trials -= Counts[Step] = std::min<unsigned>(Trials, Seen.Columns[Step]);
  }

  /// Returns the columns to try. Evicting nothing comes first, and then the
  /// registers whose occupants run seldom are the likeliest.
  std::vector<int64_t> columns(const Decision &Asked, const Answer &Given) {
    unsigned Count = Counts.lookup(Asked.Step);
    if (!Count)
      return {};
    auto Others = alternatives(Asked, Asked.taken(Given));
    for (auto &[Key, Column] : Others)
      Key = size_t(Column) + 1 == Asked.columns() ? 0 : wait() * (Key + Tiny);
    llvm::sort(Others);
    auto Chosen =
        llvm::make_second_range(llvm::ArrayRef(Others).take_front(Count));
    return {Chosen.begin(), Chosen.end()};
  }

private:
  static constexpr double Tiny = 1e-9;

  /// An exponential lot. Sorting by lot over weight draws without replacement.
  /// The standard distributions differ between C++ libraries.
  double wait() { return -std::log((Lots() + 0.5) / 0x1p32); }

  std::mt19937 Lots;
  llvm::DenseMap<unsigned, unsigned> Counts;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_REGALLOC_TRACING_H
