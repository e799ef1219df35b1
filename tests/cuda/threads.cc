// Blocks and threads run last to first, so that code which relies on their order goes wrong.

#include "tests/cuda/threads.h"

#include <boost/context/fiber.hpp>
#include <boost/context/pooled_fixedsize_stack.hpp>
#include <list>
#include <random>
#include <vector>

#include "support/status.h"
#include "tests/cuda/double.h"
#include "tests/cuda/races.h"

namespace limber::cuda_double {
namespace {

using boost::context::fiber;
using Fault = CudaDouble::Fault;

constexpr unsigned kWarp = 32;
constexpr size_t kStackBytes = 64 << 10;

bool IsPlanted(Fault fault) { return ::cuda_double()->fault == fault; }

struct Meeting {
  unsigned arrived = 0;
  unsigned round = 0;
};

class Block {
 public:
  Block(const Shape& shape, unsigned index)
      : shape_(shape),
        index_(index),
        size_(shape.x * shape.y),
        shared_(kFixedSharedBytes + shape.dynamic_shared_bytes + kSharedSlack, '\xff'),
        warps_(size_ / kWarp) {}

  unsigned index() const { return index_; }
  char* shared() { return shared_.data(); }
  bool is_finished() const { return finished_ == size_; }

  // Whether the address is of shared memory. It must then be of this block's.
  bool IsShared(const char* address, unsigned bytes) const {
    const uintptr_t offset =
        reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(shared_.data());
    if (offset >= shared_.size()) return false;
    if (offset + bytes > shared_.size() - kSharedSlack || offset % bytes != 0)
      Refuse("an access outside shared memory, or not aligned in it");
    return true;
  }

  void RunApart(ThreadFunction function, const int64_t* arguments) {
    for (thread_ = size_; thread_-- > 0;) function(arguments);
  }

  void Start(ThreadFunction function, const int64_t* arguments) {
    static boost::context::pooled_fixedsize_stack stacks(kStackBytes);
    threads_.resize(size_);
    offered_.resize(size_t{2} * size_);
    for (Thread& thread : threads_) {
      thread.stack = fiber(std::allocator_arg, stacks, [=, this, &thread](fiber&& scheduler) {
        thread.scheduler = std::move(scheduler);
        function(arguments);
        ++finished_;
        return std::move(thread.scheduler);
      });
    }
  }

  // Runs until all threads have ended, or one is about to look at another block's progress.
  void Resume() {
    is_looking_ = false;
    while (!is_finished() && !is_looking_) {
      bool any_ran = false;
      // A region's controller thus comes before its workers in one round, and after them in the
      // next.
      const bool is_rising = shape_.is_cooperative && all_.round % 4 >= 2;
      for (unsigned turn = 0; turn < size_; ++turn) {
        thread_ = is_rising ? turn : size_ - 1 - turn;
        Thread& thread = threads_[thread_];
        if (!thread.stack || (thread.meeting && thread.meeting->round == thread.round)) continue;
        any_ran = true;
        thread.stack = std::move(thread.stack).resume();
      }
      if (!any_ran) Refuse("a barrier that not every thread reaches");
    }
  }

  uint32_t Read(Register which) const {
    const unsigned values[] = {thread_ % shape_.x, thread_ / shape_.x, shape_.x, shape_.y, index_,
                               shape_.blocks};
    return values[static_cast<int>(which)];
  }

  void Barrier() {
    if (!IsPlanted(Fault::kAbsentThread) || !shape_.is_cooperative || thread_ != 5)
      Meet(all_, size_);
  }
  void NamedBarrier(unsigned threads) { Meet(named_, threads); }

  // A lane can be at most one shuffle ahead of another, so two sets of slots are enough.
  uint32_t Shuffle(uint32_t value, uint32_t lane_bits) {
    Meeting& warp = warps_[thread_ / kWarp];
    uint32_t* slots = &offered_[size_t{warp.round % 2} * size_];
    slots[thread_] = value;
    Meet(warp, kWarp);
    return slots[thread_ ^ lane_bits];
  }

  void LetOtherBlocksRun() {
    is_looking_ = true;
    Yield(nullptr);
  }

 private:
  // Past its end, so that an overrun is seen.
  static constexpr size_t kSharedSlack = 1024;

  struct Thread {
    fiber stack;
    fiber scheduler;
    const Meeting* meeting = nullptr;  // It waits while this is in `round`.
    unsigned round = 0;
  };

  void Yield(const Meeting* meeting) {
    Thread& thread = threads_[thread_];
    thread.meeting = meeting;
    thread.round = meeting ? meeting->round : 0;
    thread.scheduler = std::move(thread.scheduler).resume();
  }

  void Meet(Meeting& meeting, unsigned expected) {
    if (++meeting.arrived < expected) return Yield(&meeting);
    meeting = {0, meeting.round + 1};
    if (&meeting == &all_) Yield(nullptr);
  }

  const Shape shape_;
  const unsigned index_;
  const unsigned size_;
  std::vector<char> shared_;
  unsigned thread_ = 0;  // The one that is running.
  unsigned finished_ = 0;
  bool is_looking_ = false;
  Meeting all_;
  Meeting named_;
  std::vector<Meeting> warps_;
  std::vector<uint32_t> offered_;
  std::vector<Thread> threads_;
};

// The double's lock covers these.
Block* running = nullptr;
RaceDetector* races = nullptr;
int looks_since_progress = 0;

// Each time that a block would look at the others, any of them may run next, as far as it can.
void RunCooperatively(ThreadFunction function, const int64_t* arguments, const Shape& shape) {
  constexpr int kLooksOfDeadlock = 1000;
  static std::minstd_rand random;
  RaceDetector detector;
  races = &detector;
  std::list<Block> blocks;
  for (unsigned index = 0; index < shape.blocks; ++index)
    blocks.emplace_back(shape, index).Start(function, arguments);
  for (looks_since_progress = 0; !blocks.empty();) {
    const auto block = std::next(blocks.begin(), static_cast<int>(random() % blocks.size()));
    running = &*block;
    block->Resume();
    if (block->is_finished()) blocks.erase(block);
    if (++looks_since_progress > kLooksOfDeadlock) Refuse("a barrier that not every block reaches");
  }
  running = nullptr;
  races = nullptr;
}

}  // namespace

void RunGrid(ThreadFunction function, const int64_t* arguments, const Shape& shape, bool meets) {
  LIMBER_CHECK(shape.x % kWarp == 0);
  if (shape.is_cooperative) return RunCooperatively(function, arguments, shape);
  for (unsigned index = shape.blocks; index-- > 0;) {
    Block block(shape, index);
    running = &block;
    if (meets) block.Start(function, arguments);
    meets ? block.Resume() : block.RunApart(function, arguments);
    running = nullptr;
  }
}

uint32_t ReadRegister(Register which) { return running->Read(which); }

char* SharedMemory() { return running->shared(); }

void Barrier() { running->Barrier(); }

void NamedBarrier(uint32_t name, uint32_t threads) {
  LIMBER_CHECK(name == 1 && threads % kWarp == 0);
  running->NamedBarrier(threads);
}

uint32_t ShuffleButterfly(uint32_t members, uint32_t value, uint32_t lane_bits,
                          uint32_t last_lane) {
  LIMBER_CHECK(members == ~0U && last_lane == kWarp - 1 && lane_bits < kWarp);
  return running->Shuffle(value, lane_bits);
}

void ReleaseAddOne(uint32_t* counter) {
  if (races == nullptr) Refuse("a barrier of the grid in a launch that is not cooperative");
  if (IsPlanted(Fault::kAbsentBlock) && running->index() == 1) return;
  ::cuda_double()->grid_barriers += running->index() == 0;
  races->Release(static_cast<int>(running->index()));
  ++*counter;
  looks_since_progress = 0;
}

uint32_t AcquireLoad(const uint32_t* counter) {
  if (IsPlanted(Fault::kNoWaiting)) return *counter + (1U << 30);
  running->LetOtherBlocksRun();
  races->Acquire(static_cast<int>(running->index()));
  return *counter;
}

void NoteAccess(const char* address, uint32_t bytes, uint32_t writes) {
  if (!running->IsShared(address, bytes))
    races->Access(static_cast<int>(running->index()), address, static_cast<int>(bytes),
                  writes != 0);
}

}  // namespace limber::cuda_double
