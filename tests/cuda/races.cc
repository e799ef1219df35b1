#include "tests/cuda/races.h"

#include <algorithm>
#include <cstdlib>
#include <iostream>

namespace limber::cuda_double {

void Refuse(const char* fault) {
  std::cerr << "the CUDA double found " << fault << "\n";
  std::abort();
}

RaceDetector::RaceDetector() {
  for (int block = 0; block < kMaxBlocks; ++block) clocks_[block][block] = 1;
}

void RaceDetector::Access(int block, const char* address, int bytes, bool writes) {
  const auto first = reinterpret_cast<uintptr_t>(address);
  if (bytes > kLineBytes || first % bytes != 0) Refuse("an access that is not aligned");
  const Clock& now = clocks_[block];
  History* history = &lines_[first / kLineBytes][first % kLineBytes];
  for (const History* end = history + bytes; history != end; ++history) {
    bool races = false;
    for (int other = 0; other < kMaxBlocks; ++other)
      races |= history->wrote[other] > now[other] || (writes && history->read[other] > now[other]);
    if (races) Refuse("a race between blocks");
    (writes ? history->wrote : history->read)[block] = now[block];
  }
}

void RaceDetector::Release(int block) {
  for (int other = 0; other < kMaxBlocks; ++other)
    released_[other] = std::max(released_[other], clocks_[block][other]);
  ++clocks_[block][block];
}

void RaceDetector::Acquire(int block) {
  for (int other = 0; other < kMaxBlocks; ++other)
    clocks_[block][other] = std::max(clocks_[block][other], released_[other]);
}

}  // namespace limber::cuda_double
