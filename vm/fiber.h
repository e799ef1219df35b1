#ifndef LIMBER_VM_FIBER_H_
#define LIMBER_VM_FIBER_H_

#include <functional>
#include <memory>

namespace limber::vm {

// A function on a stack of its own, which can stop part-way, in generated code too, and go on later
// on the same thread.
class Fiber {
 public:
  // Null if there is no memory for its stack. The body must not throw, and must have ended before
  // the fiber is destroyed.
  static std::unique_ptr<Fiber> Create(std::function<void()> body);
  virtual ~Fiber() = default;

  // Runs the body until it suspends itself, and then gives true, or until it ends.
  virtual bool Resume() = 0;
  virtual void Suspend() = 0;
};

}  // namespace limber::vm

#endif  // LIMBER_VM_FIBER_H_
