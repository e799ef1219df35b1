// This file is compiled without sanitizers, and tells any that the program has of each switch.

#include "vm/fiber.h"

#include <sys/mman.h>

#include <array>
#include <utility>

#include "absl/hash/hash.h"
#include "boost/context/fiber.hpp"
#include "support/forks.h"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** fake_stack, const void* bottom,
                                                  size_t size);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* fake_stack, const void** old_bottom,
                                                   size_t* old_size);
[[gnu::weak]] void* __tsan_get_current_fiber();
[[gnu::weak]] void* __tsan_create_fiber(unsigned flags);
[[gnu::weak]] void __tsan_destroy_fiber(void* fiber);
[[gnu::weak]] void __tsan_switch_to_fiber(void* fiber, unsigned flags);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace limber::vm {
namespace {

namespace context = boost::context;

// Twice what a run needs. Only the pages that it touches take memory.
constexpr size_t kStackBytes = 1 << 20;
constexpr size_t kGuardBytes = 256 << 10;  // More than the largest frame.
constexpr size_t kMostSpareStacks = 256;

// Mapping a stack takes as long as a small model's whole run. ProcessMutex guards these.
std::array<char*, kMostSpareStacks> spare_stacks;
size_t num_spare_stacks = 0;

// The lowest address, or null.
char* TakeStack() {
  if (const std::scoped_lock lock(ProcessMutex()); num_spare_stacks > 0)
    return spare_stacks[--num_spare_stacks];
  void* pages = mmap(nullptr, kGuardBytes + kStackBytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
  if (mprotect(pages, kGuardBytes, PROT_NONE) == 0) return static_cast<char*>(pages) + kGuardBytes;
  munmap(pages, kGuardBytes + kStackBytes);
  return nullptr;
}

void GiveBack(char* stack) {
  const std::scoped_lock lock(ProcessMutex());
  if (num_spare_stacks < kMostSpareStacks) {
    spare_stacks[num_spare_stacks++] = stack;
  } else {
    munmap(stack - kGuardBytes, kGuardBytes + kStackBytes);
  }
}

// For Boost, a stack that is the fiber's to give back.
struct LentStack {
  // Fibers stop at the same depths. Tops that differ keep them from the same sets of the cache.
  context::stack_context allocate() const {  // NOLINT(readability-identifier-naming)
    const size_t size = kStackBytes - absl::HashOf(bottom) % 16 * 256;
    return {size, bottom + size};
  }
  void deallocate(context::stack_context&) const {}  // NOLINT(readability-identifier-naming)

  char* bottom;
};

class BoostFiber : public Fiber {
 public:
  BoostFiber(std::function<void()> body, char* stack)
      : body_(std::move(body)),
        stack_(stack),
        other_(std::allocator_arg, LentStack{stack}, [this](context::fiber&& caller) {
          Arrive(nullptr);
          other_ = std::move(caller);
          body_();
          Depart(nullptr);
          return std::move(other_);
        }) {}
  ~BoostFiber() override {
    if (own_tsan_ != nullptr) __tsan_destroy_fiber(own_tsan_);
    GiveBack(stack_);
  }

  bool Resume() override {
    there_ = {stack_, kStackBytes, own_tsan_};
    Switch();
    return static_cast<bool>(other_);
  }
  void Suspend() override { Switch(); }

 private:
  // What sanitizers know a stack by.
  struct Place {
    const void* bottom;
    size_t size;
    void* tsan;
  };

  void Switch() {
    void* fake_stack = nullptr;
    Depart(&fake_stack);
    other_ = std::move(other_).resume();
    Arrive(fake_stack);
  }
  void Depart(void** fake_stack) {
    if (__sanitizer_start_switch_fiber)
      __sanitizer_start_switch_fiber(fake_stack, there_.bottom, there_.size);
    if (own_tsan_ != nullptr)
      __tsan_switch_to_fiber(std::exchange(there_.tsan, __tsan_get_current_fiber()), 0);
  }
  void Arrive(void* fake_stack) {
    if (__sanitizer_finish_switch_fiber)
      __sanitizer_finish_switch_fiber(fake_stack, &there_.bottom, &there_.size);
  }

  const std::function<void()> body_;
  char* const stack_;
  void* const own_tsan_ = __tsan_create_fiber ? __tsan_create_fiber(0) : nullptr;
  // The side that is not running.
  Place there_ = {};
  context::fiber other_;
};

}  // namespace

std::unique_ptr<Fiber> Fiber::Create(std::function<void()> body) {
  char* stack = TakeStack();
  return stack != nullptr ? std::make_unique<BoostFiber>(std::move(body), stack) : nullptr;
}

}  // namespace limber::vm
