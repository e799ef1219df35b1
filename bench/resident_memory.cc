// Calls a model many times at random sizes, and shows the process's resident memory along the way.
// The model takes either tokens, int64[batch, length], or images, float32[batch, 3, height, width].

#include <unistd.h>

#include <fstream>
#include <iostream>
#include <random>
#include <string_view>
#include <vector>

#include "limber/limber.h"

namespace {

int64_t ResidentKilobytes() {
  int64_t total = 0;
  int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> total >> resident;
  return resident * sysconf(_SC_PAGESIZE) / 1024;
}

absl::Status CallOnTokens(limber::Session& session, std::mt19937& random) {
  const int64_t batch = std::uniform_int_distribution(1, 3)(random);
  const int64_t length = std::uniform_int_distribution(1, 200)(random);
  const std::vector<int64_t> ids(batch * length, 2);
  return session.Run({limber::Tensor::Borrow(ids, {batch, length})}).status();
}

absl::Status CallOnImages(limber::Session& session, std::mt19937& random) {
  const int64_t batch = std::uniform_int_distribution(1, 2)(random);
  std::uniform_int_distribution side(16, 256);
  const int64_t height = side(random);
  const int64_t width = side(random);
  const std::vector<float> pixels(batch * 3 * height * width, 0.5F);
  return session.Run({limber::Tensor::Borrow(pixels, {batch, 3, height, width})}).status();
}

absl::Status Run(const char* path, bool takes_images) {
  const absl::StatusOr<limber::Executable> model = limber::Executable::Load(path);
  if (!model.ok()) return model.status();
  limber::Session session(*model, {.threads = 1});
  std::mt19937 random(0);
  const int calls = takes_images ? 10'000 : 100'000;
  for (int call = 1; call <= calls; ++call) {
    absl::Status status = (takes_images ? CallOnImages : CallOnTokens)(session, random);
    if (!status.ok()) return status;
    if (call == 1000 || call % (calls / 2) == 0)
      std::cout << "Resident after " << call << " calls: " << ResidentKilobytes() << " kB\n";
  }
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view kind = argc == 3 ? argv[2] : "";
  const absl::Status status =
      kind == "tokens" || kind == "images"
          ? Run(argv[1], kind == "images")
          : absl::InvalidArgumentError("usage: resident_memory MODEL tokens|images");
  if (!status.ok()) std::cerr << "error: " << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
