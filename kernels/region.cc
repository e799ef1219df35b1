#include "kernels/region.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace limber::kernels {

std::string Encode(const Region& region) {
  std::string text = absl::StrCat(region.num_slots);
  for (const Step& step : region.steps) {
    absl::StrAppend(&text, ";", static_cast<int>(step.kind), " ", step.result, " ", step.target,
                    " ", step.when, " ", static_cast<int>(step.fn), " ",
                    static_cast<int>(step.type), " ", step.slot);
    for (const std::vector<int>* list :
         {&step.integers, &step.tensors, &step.occupants, &step.sharers})
      absl::StrAppend(&text, "/", absl::StrJoin(*list, ","));
  }
  for (const std::vector<Region::Register>* bank : {&region.integers, &region.tensors}) {
    text += "|";
    for (const Region::Register& r : *bank) {
      absl::StrAppend(&text, r.is_written, r.is_input, r.is_output, "=",
                      r.constant ? absl::StrCat(*r.constant) : "", ",");
    }
  }
  for (const Kernel* kernel : region.calls) {
    const std::string description = Encode(*kernel);
    absl::StrAppend(&text, "|", description.size(), ":", description);
  }
  return text;
}

}  // namespace limber::kernels
