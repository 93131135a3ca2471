// Runs an exported encoder on single columns, and remembers the results.

#ifndef COMPILER_OPT_ENCODER_H
#define COMPILER_OPT_ENCODER_H

#include "Instructions.h"
#include "LiteRt.h"
#include "Tensor.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/CodeGen/TargetInstrInfo.h"
#include <map>

namespace compiler_opt {

/// Gives the compiler's opcodes the numbers that the encoder knows them by.
class OpcodeNumbers {
public:
  explicit OpcodeNumbers(const Bundle &Files)
      : Table(Files.has(FileName) ? Files.read(FileName) : nullptr) {}

  int32_t operator()(int32_t Opcode, const llvm::TargetInstrInfo &TII) {
    if (!Table)
      return Opcode;
    // The name's address tells apart the opcodes of different targets too.
    llvm::StringRef Name = TII.getName(Opcode);
    auto [Entry, IsNew] = Known.try_emplace(Name.data());
    if (IsNew)
      Entry->second = search(Name);
    return Entry->second;
  }

private:
  static constexpr llvm::StringLiteral FileName = "opcodes.txt";
  /// An export reads any number that is out of range as an unknown opcode.
  static constexpr int32_t Unknown = -1;

  /// Bisects the sorted lines. A module uses few of a target's 22,000 opcodes,
  /// so this is much quicker than indexing them all.
  int32_t search(llvm::StringRef Name) const {
    for (llvm::StringRef Lines = Table->getBuffer(); !Lines.empty();) {
      size_t Start = Lines.rfind('\n', Lines.size() / 2) + 1;
      auto [Line, After] = Lines.drop_front(Start).split('\n');
      auto [Found, Digits] = Line.split(' ');
      if (int32_t Number; Found == Name)
        return Digits.getAsInteger(10, Number) ? Unknown : Number;
      Lines = Name < Found ? Lines.take_front(Start) : After;
    }
    return Unknown;
  }

  const std::unique_ptr<llvm::MemoryBuffer> Table;
  llvm::DenseMap<const char *, int32_t> Known;
};

class Encoder {
public:
  Encoder(const Bundle &Files, const litert::Library &LiteRt,
          const llvm::json::Object &Settings)
      : Files(Files), LiteRt(LiteRt), Content(Files.read("encoder.tflite")),
        Numbers(Files), Size(*Settings.getInteger("encoding_size")),
        Limit(*Settings.getInteger("max_instructions")) {}

  size_t size() const { return Size; }

  /// Writes size() values for each column to \p Out; zeros for an empty one.
  void encode(const UseDefs &Columns, const llvm::TargetInstrInfo &TII,
              float *Out) {
    llvm::ArrayRef<Instruction> Rest = Columns.Instructions;
    for (size_t Count : Columns.Counts) {
      if (Count) {
        llvm::copy(recall(Rest.take_front(std::min(Count, Limit)), TII), Out);
        Rest = Rest.drop_front(Count);
      } else {
        std::fill_n(Out, Size, 0);
      }
      Out += Size;
    }
  }

private:
  /// A column is padded to the first of these that holds it. With more, the
  /// time to make their models and the cache misses outweigh the padding.
  static constexpr size_t Lengths[] = {12, 32,
                                       InstructionReader::MaxInstructions};
  static constexpr size_t RememberedBytes = 64 << 20;

  /// The model for columns of up to some length, and its input for each field
  /// of an Instruction, or null for one that it does not read.
  struct Sized {
    std::unique_ptr<litert::Model> Model;
    std::vector<litert::Buffer *> Inputs;
  };

  llvm::ArrayRef<float> recall(llvm::ArrayRef<Instruction> Column,
                               const llvm::TargetInstrInfo &TII) {
    Rows.assign(Column.begin(), Column.end());
    for (Instruction &Row : Rows)
      Row.Opcode = Numbers(Row.Opcode, TII);
    if (Held > RememberedBytes) {
      Known.clear();
      Held = 0;
    }
    auto [Entry, IsNew] = Known.try_emplace(bytesOf(Rows.data(), Rows.size()));
    if (IsNew) {
      Entry->second = compute();
      Held += Entry->getKeyLength() + Size * sizeof(float);
    }
    return Entry->second;
  }

  std::vector<float> compute() {
    // Resizing costs more than running, so each of a few lengths has its own
    // model. Run alone, a column also gets the same bits in any company.
    size_t Length = *llvm::lower_bound(Lengths, Rows.size());
    Sized &Chosen = ByLength[Length];
    if (!Chosen.Model)
      Chosen = load(Length);
    Rows.resize(Length); // Zeros pad.
    for (size_t Place = 0; Place < Length; ++Place) {
      litert::Buffer **Next = Chosen.Inputs.data();
      Rows[Place].visit([&](llvm::StringRef, auto Value) {
        litert::Buffer *Input = *Next++;
        if (Input && Input->Layout.Type == litert::Element::Float32)
          Input->data<float>()[Place] = Value;
        else if (Input)
          Input->data<int64_t>()[Place] = Value;
      });
    }
    Chosen.Model->run();
    const float *Encoding = Chosen.Model->Outputs.front().data<float>();
    return {Encoding, Encoding + Size};
  }

  Sized load(size_t Length) const {
    Sized Made{
        std::make_unique<litert::Model>(LiteRt, Content->getBuffer(), Length)};
    Instruction().visit(
        [&](llvm::StringRef, auto) { Made.Inputs.push_back(nullptr); });
    for (litert::Buffer &Input : Made.Model->Inputs) {
      size_t Field = 0;
      Instruction().visit([&](llvm::StringRef Name, auto) {
        if (llvm::StringRef(Input.Name).ends_with(("_" + Name + ":0").str()))
          Made.Inputs[Field] = &Input;
        ++Field;
      });
      if (!llvm::is_contained(Made.Inputs, &Input))
        refuse(Files.folder() + " has an encoder that reads " + Input.Name +
               ", which the compiler lacks. Use an encoder that was trained "
               "without it (data.instruction_features).");
    }
    if (Made.Model->Outputs.front().size() != Size)
      refuse(Files.folder() + " has an encoder whose output differs from its "
                              "metadata. Export it again.");
    return Made;
  }

  const Bundle &Files;
  const litert::Library &LiteRt;
  const std::unique_ptr<llvm::MemoryBuffer> Content;
  OpcodeNumbers Numbers;
  const size_t Size, Limit;
  std::map<size_t, Sized> ByLength;
  std::vector<Instruction> Rows;
  llvm::StringMap<std::vector<float>> Known;
  size_t Held = 0;
};

} // namespace compiler_opt

#endif // COMPILER_OPT_ENCODER_H
