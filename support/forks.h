#ifndef LIMBER_SUPPORT_FORKS_H_
#define LIMBER_SUPPORT_FORKS_H_

#include <pthread.h>

#include <mutex>

namespace limber {

// Changes in the child of each fork after its first call. Other threads, the locks that they held
// and a GPU's context do not survive one.
inline int ForkGeneration() {
  static int forks = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  return forks;
}

// A lock for short work on what the whole process shares. No fork happens while it is held.
inline std::mutex& ProcessMutex() {
  static std::mutex mutex;
  const auto unlock = [] { mutex.unlock(); };
  [[maybe_unused]] static const int error = pthread_atfork([] { mutex.lock(); }, unlock, unlock);
  return mutex;
}

}  // namespace limber

#endif  // LIMBER_SUPPORT_FORKS_H_
