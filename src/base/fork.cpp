#include "base/fork.hpp"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>

#include <array>
#include <span>

namespace verbena::base {
namespace {

struct ForkState {
  std::atomic<bool> has_handlers = false;
  std::recursive_mutex mutex;
  bool is_forking = false;
  std::array<void (*)() noexcept, 8> child_actions{};  // Each table of the library's adds one, once.
  std::size_t child_action_count = 0;
  void (*before)() noexcept = []() noexcept {};
  void (*after_in_parent)() noexcept = []() noexcept {};
};

constinit ForkState fork_state_of_process;

void before_fork() {
  ForkState& state = fork_state_of_process;
  state.mutex.lock();
  if (!std::exchange(state.is_forking, true)) {
    uncancelled(state.before);
  }
}

void after_fork_in_parent() {
  ForkState& state = fork_state_of_process;
  if (std::exchange(state.is_forking, false)) {
    state.after_in_parent();
  }
  state.mutex.unlock();
}

void after_fork_in_child() {
  ForkState& state = fork_state_of_process;
  if (!std::exchange(state.is_forking, false)) {
    return;
  }
  // The child's thread has a new id, so it cannot unlock what the parent's thread locked.
  std::construct_at(&state.mutex);
  ++fork_generation;
  for (const auto action : std::span(state.child_actions).first(state.child_action_count)) {
    uncancelled(action);
  }
}

/// The library's threads and handlers outlive a dlclose() of whichever shared object it was linked into.
void prevent_unloading() noexcept {
  Dl_info symbol{};
  link_map* object = nullptr;
  if (::dladdr1(&fork_state_of_process, &symbol, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP) != 0 &&
      *object->l_name != '\0') {
    ::dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  }
}

/// Every thread, handler and table of the library's is preceded by a call to this. Two first callers do not
/// wait for each other, since a fork could leave one waiting. So the handlers bear being installed twice.
ForkState& fork_state() noexcept {
  ForkState& state = fork_state_of_process;
  if (!state.has_handlers.load(std::memory_order_acquire)) [[unlikely]] {
    prevent_unloading();
    const int failure = ::pthread_atfork(&before_fork, &after_fork_in_parent, &after_fork_in_child);
    state.has_handlers.store(failure == 0, std::memory_order_release);
  }
  return state;
}

}  // namespace

std::uint32_t fork_generation = 0;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

std::uint32_t watch_forks() noexcept {
  fork_state();
  return fork_generation;
}

ForkBlock block_forks() noexcept { return {.no_cancel = {}, .lock = std::scoped_lock(fork_state().mutex)}; }

void on_fork_in_parent(void (*before)() noexcept, void (*after)() noexcept) noexcept {
  const auto no_forks = block_forks();
  fork_state().before = before;
  fork_state().after_in_parent = after;
}

void on_fork_in_child(void (*action)() noexcept) noexcept {
  const auto no_forks = block_forks();
  ForkState& state = fork_state();
  state.child_actions.at(state.child_action_count++) = action;
}

}  // namespace verbena::base
