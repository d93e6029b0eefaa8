// A message may outlive its channel, yet lending one must not cost a locked instruction, as a shared count
// would. So a core that still has loans when its channel goes is adopted here, and freed by a later sweep.
//
// The group's thread may destroy a channel just as the application releases its last message, and each may
// miss the other. That core then waits for the next sweep.

#include <list>
#include <memory>

#include "messages/channel_core.hpp"

namespace verbena::detail {
namespace {

class Orphanage {
 public:
  void adopt(std::unique_ptr<ChannelCore> core) {
    const std::scoped_lock lock(mutex_);
    cores_.push_back(std::move(core));
  }

  void sweep() noexcept {
    const std::scoped_lock lock(mutex_);
    cores_.remove_if([](const auto& core) { return !core->has_loans(); });
  }

 private:
  std::mutex mutex_;
  std::list<std::unique_ptr<ChannelCore>> cores_;
};

}  // namespace

void release_message(ChannelCore& core, std::uint32_t slot) noexcept {
  if (core.is_inherited()) [[unlikely]] {
    return;
  }
  const bool was_orphaned = core.is_orphaned();  // Afterwards it may be gone.
  core.release(slot);
  if (was_orphaned) [[unlikely]] {
    base::per_process<Orphanage>().sweep();
  }
}

void ChannelCoreDisowner::operator()(ChannelCore* core) const noexcept {
  if (core->is_inherited()) {
    return;
  }
  std::unique_ptr<ChannelCore> owned(core);
  core->mark_orphaned();
  auto& orphanage = base::per_process<Orphanage>();
  if (core->has_loans()) {
    orphanage.adopt(std::move(owned));
  }
  orphanage.sweep();
}

}  // namespace verbena::detail
