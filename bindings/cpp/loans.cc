#include "bindings/cpp/loans.h"

#include <algorithm>
#include <atomic>

namespace limber {
namespace {

// Blocks of this size come from the pool's source one by one, and so can go back to it alone.
constexpr int64_t kLeastLentBytes = 64 << 10;
// A caller often holds one run's results until it has the next.
constexpr int kMostRunsOnLoan = 2;

}  // namespace

struct Loans::Loan {
  ~Loan() {
    if (source != nullptr) source->Release(buffer, buffer->block_bytes);
  }

  vm::Buffer* buffer = nullptr;
  std::atomic<bool> is_returned = false;
  int runs = 0;
  allocator::Source* source = nullptr;  // Set once the block has left the pool.
};

Loans::~Loans() {
  for (const std::shared_ptr<Loan>& loan : loans_) End(*loan);
}

std::shared_ptr<const void> Loans::Lend(vm::Record& record) {
  const vm::Ref& tensor = record.fields()[0];
  vm::Buffer* buffer = vm::AsBuffer(tensor);
  // Results do not count towards a limit.
  if (buffer == nullptr || vm::AsDeviceBuffer(tensor) || record.references != 1 ||
      buffer->references != 1 ||
      tensor.bytes < std::max(kLeastLentBytes, buffer->block_bytes / 2) ||
      pool_.limit() != SIZE_MAX)
    return nullptr;
  if (spare_.empty()) spare_.push_back(std::make_shared<Loan>());
  const std::shared_ptr<Loan>& loan = loans_.emplace_back(std::move(spare_.back()));
  spare_.pop_back();
  loan->buffer = buffer;
  loan->is_returned = false;
  loan->runs = 0;
  vm::Heap::Share(tensor);
  return {tensor.data, [loan](const void*) { loan->is_returned = true; }};
}

void Loans::Settle() {
  spare_.reserve(spare_.size() + loans_.size());
  std::erase_if(loans_, [&](const std::shared_ptr<Loan>& loan) {
    if (!loan->is_returned && ++loan->runs < kMostRunsOnLoan) return false;
    End(*loan);
    if (loan->source == nullptr) spare_.push_back(loan);
    return true;
  });
}

void Loans::End(Loan& loan) {
  if (loan.is_returned) return heap_.Release({loan.buffer});
  pool_.Refund(loan.buffer->block_bytes);
  loan.source = pool_.options().source;
}

}  // namespace limber
