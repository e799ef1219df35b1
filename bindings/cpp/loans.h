#ifndef LIMBER_BINDINGS_CPP_LOANS_H_
#define LIMBER_BINDINGS_CPP_LOANS_H_

#include <memory>
#include <vector>

#include "allocator/pool.h"
#include "vm/heap.h"

namespace limber {

// Gives large results to the caller where they lie, and takes their memory back for later runs once
// the caller is done with them. A copy would cost as much as a cheap model's whole run.
class Loans {
 public:
  // Both must outlive it.
  Loans(vm::Heap* heap, allocator::Pool* pool) : heap_(*heap), pool_(*pool) {}
  Loans(const Loans&) = delete;
  Loans& operator=(const Loans&) = delete;
  ~Loans();

  // The bytes of a record's tensor, which any thread may drop, even after the session has ended.
  // Null if they are better copied, or if anything else holds them.
  std::shared_ptr<const void> Lend(vm::Record& record);

  // Between runs. What the caller has kept through several is left to it for good.
  void Settle();

 private:
  struct Loan;

  void End(Loan& loan);

  vm::Heap& heap_;
  allocator::Pool& pool_;
  std::vector<std::shared_ptr<Loan>> loans_;
  std::vector<std::shared_ptr<Loan>> spare_;
};

}  // namespace limber

#endif  // LIMBER_BINDINGS_CPP_LOANS_H_
