// Usage: dates dates.vmexe "3rd of March 2021" [dates.so]

#include <iostream>
#include <string_view>

#include "limber/limber.h"

absl::Status Rewrite(const char* path, std::string_view text, const char* native_code) {
  const absl::StatusOr<limber::Executable> model =
      native_code ? limber::Executable::Load(path, native_code) : limber::Executable::Load(path);
  if (!model.ok()) return model.status();
  limber::Session session(*model);
  const std::vector<int64_t> codes(text.begin(), text.end());
  const auto outputs = session.Run({limber::Tensor::Borrow(codes, {std::ssize(codes)})});
  if (!outputs.ok()) return outputs.status();
  const absl::Span<const int64_t> date = outputs->front().tensor()->elements<int64_t>();
  std::cout << text << " -> " << std::string(date.begin(), date.end()) << "\n";
  return absl::OkStatus();
}

int main(int argc, char** argv) {
  const absl::Status status =
      argc == 3 || argc == 4 ? Rewrite(argv[1], argv[2], argv[3])
                             : absl::InvalidArgumentError("usage: dates MODEL TEXT [NATIVE_CODE]");
  if (!status.ok()) std::cerr << "error: " << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
