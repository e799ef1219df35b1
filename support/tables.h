// Moving plain structs into and out of FlatBuffers tables.

#ifndef LIMBER_SUPPORT_TABLES_H_
#define LIMBER_SUPPORT_TABLES_H_

#include <algorithm>
#include <string>
#include <type_traits>
#include <vector>

#include "absl/strings/string_view.h"
#include "flatbuffers/flatbuffers.h"
#include "support/bytes.h"

namespace limber {

using TableWriter = flatbuffers::FlatBufferBuilder;

// A vector of numbers or structs, each converted by `convert`. An empty one is left out.
template <typename T, typename Convert>
auto WriteEach(TableWriter& writer, const std::vector<T>& items, Convert convert) {
  std::vector<std::invoke_result_t<Convert, const T&>> converted;
  for (const T& item : items) converted.push_back(convert(item));
  if constexpr (requires { converted[0].IsNull(); } ||
                std::is_scalar_v<typename decltype(converted)::value_type>) {
    return items.empty() ? 0 : writer.CreateVector(converted);
  } else {
    return items.empty() ? 0 : writer.CreateVectorOfStructs(converted);
  }
}

template <typename Number>
auto WriteNumbers(TableWriter& writer, const std::vector<Number>& numbers) {
  return numbers.empty() ? 0 : writer.CreateVector(numbers);
}

inline auto WriteTexts(TableWriter& writer, const std::vector<std::string>& texts) {
  return WriteEach(writer, texts,
                   [&](const std::string& text) { return writer.CreateString(text); });
}

// Copies tables out of untrusted bytes. What is absent reads as empty.
//
// Offsets let a few bytes stand for one long vector many times over. So every element copied is
// charged against the size of the bytes, and once that is spent, all reads as empty.
class TableReader {
 public:
  // The bytes must be aligned for any number.
  explicit TableReader(absl::string_view bytes) : bytes_(bytes), budget_(std::ssize(bytes)) {}

  // Null unless every offset of the root, and of all that it holds, lies within the bytes.
  template <typename Table>
  const Table* Root() const {
    if (bytes_.size() < sizeof(flatbuffers::uoffset_t) ||
        bytes_.size() >= FLATBUFFERS_MAX_BUFFER_SIZE)
      return nullptr;
    flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(bytes_.data()), bytes_.size(),
                                   kMaxDepth, /*max_tables=*/bytes_.size() / 4);
    return verifier.VerifyBuffer<Table>(nullptr) ? flatbuffers::GetRoot<Table>(bytes_.data())
                                                 : nullptr;
  }

  bool ok() const { return budget_ >= 0; }

  std::string Text(const flatbuffers::String* text) {
    return text && Spend(text->size()) ? text->str() : "";
  }

  template <typename Number>
  std::vector<Number> Numbers(const flatbuffers::Vector<Number>* numbers) {
    std::vector<Number> copy(numbers && Spend(numbers->size()) ? numbers->size() : 0);
    CopyBytes(copy.data(), copy.empty() ? nullptr : numbers->Data(), copy.size() * sizeof(Number));
    return copy;
  }

  template <typename Item, typename Convert>
  auto Each(const flatbuffers::Vector<Item>* items, Convert convert) {
    std::vector<decltype(convert(items->Get(0)))> converted;
    if (items == nullptr || !Spend(items->size())) return converted;
    // The verifier aligns a vector's count, but not the structs that follow it.
    if constexpr (std::is_pointer_v<Item>) {
      if (reinterpret_cast<uintptr_t>(items->Data()) % alignof(std::remove_pointer_t<Item>) != 0)
        budget_ = -1;
    }
    for (uint32_t i = 0; ok() && i < items->size(); ++i)
      converted.push_back(convert(items->Get(i)));
    return converted;
  }

  std::vector<std::string> Texts(
      const flatbuffers::Vector<flatbuffers::Offset<flatbuffers::String>>* texts) {
    return Each(texts, [&](const flatbuffers::String* text) { return Text(text); });
  }

 private:
  static constexpr int kMaxDepth = 64;

  bool Spend(int64_t elements) { return (budget_ -= elements) >= 0; }

  absl::string_view bytes_;
  int64_t budget_;
};

}  // namespace limber

#endif  // LIMBER_SUPPORT_TABLES_H_
