// A message may outlive its channel, yet lending one must not cost a locked instruction, as a shared count
// would. So a core that still has loans when its channel goes is adopted here, and its last release frees it.
//
// The group's thread may destroy a passive channel just as the application releases its last message, and
// each may miss the other. That core then waits for a sweep.

#include <algorithm>
#include <memory>
#include <unordered_map>

#include "messages/channel_core.hpp"

namespace verbena::detail {
namespace {

class Orphanage {
 public:
  void adopt(std::unique_ptr<ChannelCore> core) {
    const std::scoped_lock lock(mutex_);
    // Only when their number has doubled, so that thousands of channels can end at once.
    if (cores_.size() >= 2 * left_by_sweep_) {
      std::erase_if(cores_, [](const auto& entry) { return !entry.second->has_loans(); });
      left_by_sweep_ = cores_.size();
    }
    if (core->has_loans()) {
      const ChannelCore* const key = core.get();
      cores_.emplace(key, std::move(core));
    }
  }

  /// `core` may be gone already, or not yet here.
  [[gnu::noinline]] void free_if_unused(const ChannelCore* core) noexcept {
    const std::scoped_lock lock(mutex_);
    if (const auto found = cores_.find(core); found != cores_.end() && !found->second->has_loans()) {
      cores_.erase(found);
      left_by_sweep_ = std::min(left_by_sweep_, cores_.size());
    }
  }

 private:
  std::mutex mutex_;
  std::unordered_map<const ChannelCore*, std::unique_ptr<ChannelCore>> cores_;
  std::size_t left_by_sweep_ = 0;
};

[[gnu::cold, gnu::noinline]] Orphanage& orphanage() { return base::per_process<Orphanage>(); }

}  // namespace

void release_message(ChannelCore& core, std::uint32_t slot) noexcept {
  if (!core.is_inherited() && core.release(slot)) [[unlikely]] {
    orphanage().free_if_unused(&core);
  }
}

void ChannelCoreDisowner::operator()(ChannelCore* core) const noexcept {
  if (core->is_inherited()) {
    return;
  }
  std::unique_ptr<ChannelCore> owned(core);
  core->mark_orphaned();
  if (core->has_loans()) {
    orphanage().adopt(std::move(owned));
  }
}

}  // namespace verbena::detail
