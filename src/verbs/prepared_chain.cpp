#include "verbs/prepared_chain.hpp"

#include <algorithm>

namespace verbena {
namespace verbs {
namespace {

/// execute() may be reading this word. Either value serves it, and an atomic load there would cost an
/// instruction.
template <typename Function>
[[gnu::noinline, gnu::no_sanitize_thread]] void replace_entry(Function& entry,
                                                              Function replacement) noexcept {
  *static_cast<volatile Function*>(&entry) = replacement;
}

}  // namespace

template <typename Wr>
TypedChainStorage<Wr>::~TypedChainStorage() {
  stop_watching();
}

template <typename Wr>
void TypedChainStorage<Wr>::watch(detail::PreparedChain<Wr>& chain) {
  MemoryTable& table = MemoryTable::of_process();
  const std::scoped_lock lock(table.mutex);
  direct_ = chain.entry;
  owner_ = &chain;
  first_request = chain.requests;
  last_request_ = chain.requests + chain.size - 1;
  table.watchers_by_last_request.emplace(last_request_, static_cast<MemoryWatcher*>(this));
  for (const detail::MemoryId source : sources) {
    if (source.record != nullptr && (watched_.empty() || watched_.back() != source)) {
      add_watch(table, source);
    }
  }
}

// A few buffers that take turns are watched. With more, a look at each post is cheaper than a lock at each
// edit.
template <typename Wr>
void TypedChainStorage<Wr>::watch_also(detail::MemoryId memory) {
  constexpr std::ptrdiff_t most_added = 16;
  if (last_request_ == nullptr || memory.record == nullptr ||
      std::find(watched_.end() - added_by_editors_, watched_.end(), memory) != watched_.end()) {
    return;
  }
  if (added_by_editors_ == most_added) {
    check_each_post();
    return;
  }
  MemoryTable& table = MemoryTable::of_process();
  const std::scoped_lock lock(table.mutex);
  add_watch(table, memory);
  ++added_by_editors_;
}

template <typename Wr>
void TypedChainStorage<Wr>::add_watch(MemoryTable& table, detail::MemoryId memory) {
  watched_.push_back(memory);
  try {
    table.watches.insert({memory.record, this});
  } catch (const std::bad_alloc&) {
    on_memory_gone();  // To look at each post needs no heap.
  }
  if (is_gone(memory)) {
    on_memory_gone();
  }
}

template <typename Wr>
void TypedChainStorage<Wr>::stop_watching() noexcept {
  if (last_request_ == nullptr) {
    return;
  }
  MemoryTable& table = MemoryTable::of_process();
  const std::scoped_lock lock(table.mutex);
  table.watchers_by_last_request.erase(std::exchange(last_request_, nullptr));
  for (const detail::MemoryId memory : watched_) {
    table.watches.erase({memory.record, this});
  }
}

template <typename Wr>
void TypedChainStorage<Wr>::move(detail::PreparedChain<Wr>& from, detail::PreparedChain<Wr>& to) noexcept {
  if (from.storage) {
    const std::scoped_lock lock(MemoryTable::of_process().mutex);
    to = std::exchange(from, {});
    static_cast<TypedChainStorage&>(*to.storage).owner_ = &to;
  }
}

// An entry is two words, of which another thread can change only one. The method's own thread does the rest.
template <typename Wr>
void TypedChainStorage<Wr>::on_memory_gone() noexcept {
  replace_entry(owner_->entry.post, &post_first_after_loss);
}

template <typename Wr>
PostResult TypedChainStorage<Wr>::post_first_after_loss(void* /*queue*/, Wr* chain,
                                                        std::uint32_t count) noexcept {
  MemoryTable& table = MemoryTable::of_process();
  std::unique_lock lock(table.mutex);
  const auto found = table.watchers_by_last_request.lower_bound(chain);
  // A forked child's table lacks the chains that it inherited.
  if (found == table.watchers_by_last_request.end() || found->second->first_request > chain) {
    return Errc::closed;
  }
  auto* const self = static_cast<TypedChainStorage*>(found->second);
  lock.unlock();
  self->check_each_post();
  return post_checked(self, chain, count);
}

template <typename Wr>
void TypedChainStorage<Wr>::check_each_post() noexcept {
  stop_watching();
  owner_->entry = {.post = &post_checked, .queue = this};
}

template <typename Wr>
PostResult TypedChainStorage<Wr>::post_checked(void* storage, Wr* chain, std::uint32_t count) noexcept {
  auto& self = *static_cast<TypedChainStorage*>(storage);
  detail::PreparedRequest* const prepared = self.prepared.data() + (chain - self.owner_->requests);
  bool changed_flags = false;
  for (std::uint32_t index = 0; index < count; ++index) {
    Wr& request = chain[index];
    const detail::MemoryId* source = self.sources.data() + prepared[index].first_element;
    for (detail::Sge& element :
         std::span(request.elements, static_cast<std::size_t>(request.element_count))) {
      if (is_gone(*source)) [[unlikely]] {
        element.key = no_key;
        if (is_freed(*source, element) && clear_inline(request)) {
          changed_flags = prepared[index].was_inline = true;
        }
      }
      ++source;
    }
  }
  const PostResult result = self.direct_.post(self.direct_.queue, chain, count);
  if constexpr (std::is_same_v<Wr, detail::SendWr>) {
    for (std::uint32_t index = 0; changed_flags && index < count; ++index) {
      if (std::exchange(prepared[index].was_inline, false)) {
        chain[index].flags |= static_cast<std::uint32_t>(SendFlags::inlined);
      }
    }
  }
  return result;
}

// NOLINTBEGIN(cppcoreguidelines-virtual-class-destructor): the class is final.
template class TypedChainStorage<detail::SendWr>;
template class TypedChainStorage<detail::ReceiveWr>;
// NOLINTEND(cppcoreguidelines-virtual-class-destructor)

}  // namespace verbs

void detail::move_chain(PreparedChain<SendWr>& from, PreparedChain<SendWr>& to) noexcept {
  verbs::TypedChainStorage<SendWr>::move(from, to);
}

void detail::move_chain(PreparedChain<ReceiveWr>& from, PreparedChain<ReceiveWr>& to) noexcept {
  verbs::TypedChainStorage<ReceiveWr>::move(from, to);
}

bool detail::is_open(const ChainStorage& storage) noexcept {
  return !storage.queue->is_inherited() && !storage.queue->is_closed();
}

}  // namespace verbena
