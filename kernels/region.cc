#include "kernels/region.h"

#include "absl/strings/str_cat.h"

namespace limber::kernels {
namespace {

struct Writer {
  void Number(const auto&... numbers) {
    (absl::StrAppend(&text, static_cast<int64_t>(numbers), " "), ...);
  }
  void Optional(const std::optional<int64_t>& number) {
    Number(number.has_value(), number.value_or(0));
  }
  const auto& List(const auto& list) {
    Number(list.size());
    return list;
  }

  std::string text;
};

}  // namespace

std::string Encode(const Region& region) {
  Writer writer;
  VisitFields(region, writer);
  for (const Kernel* kernel : writer.List(region.calls)) {
    const std::string description = Encode(*kernel);
    writer.Number(description.size());
    writer.text += description;
  }
  return std::move(writer.text);
}

}  // namespace limber::kernels
