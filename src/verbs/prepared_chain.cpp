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

std::uint64_t length_of(std::span<const detail::Sge> elements) noexcept {
  std::uint64_t length = 0;
  for (const detail::Sge& element : elements) {
    length += element.length;
  }
  return length;
}

/// Whether `request` starts within `remote`, and with `length` bytes ends beyond it.
bool overruns(const detail::SendWr& request, std::uint64_t length, const RemoteBuffer& remote) noexcept {
  const std::uint32_t key = detail::is_atomic(request.opcode) ? request.atomic.key : request.rdma.key;
  const std::uint64_t offset = request.remote_address - remote.address;
  return !provider::traits(request.opcode).is_send() && key == remote.key &&
         (offset < remote.length || offset == 0) && length > remote.length - offset;
}
bool overruns(const detail::ReceiveWr& /*request*/, std::uint64_t /*length*/,
              const RemoteBuffer& /*remote*/) noexcept {
  return false;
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

template <typename Wr>
Errc TypedChainStorage<Wr>::check_length(const Wr& request, std::span<const detail::Sge> used,
                                         const detail::PreparedRequest& kept) const noexcept {
  const std::uint64_t length = length_of(used);
  const auto is_too_long = [](const detail::Sge& element) {
    return element.length > provider::max_message_size;
  };
  if (std::ranges::any_of(used, is_too_long)) {
    return Errc::message_too_large;
  }
  if (overruns(request, length, kept.remote)) {
    return Errc::invalid_argument;
  }
  return length > longest_request ? Errc::message_too_large : Errc::none;
}

// The elements that are not in use count too, so that set_element_count() needs no check of its own.
template <typename Wr>
void TypedChainStorage<Wr>::check_edit(detail::PreparedRequest& request) noexcept {
  const std::span all(owner_->elements + request.first_element, request.element_count);
  if (check_length(owner_->requests[&request - prepared.data()], all, request) != Errc::none) {
    check_each_post();
  }
  request.checked_length = length_of(all);
  request.checked_element_length = all.size() == 1 ? all.front().length : 0;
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
  const detail::PreparedRequest* const kept = self.prepared.data() + (chain - self.owner_->requests);
  for (std::uint32_t index = 0; index < count; ++index) {
    const std::span used(chain[index].elements, static_cast<std::size_t>(chain[index].element_count));
    if (const Errc refusal = self.check_length(chain[index], used, kept[index]); refusal != Errc::none)
        [[unlikely]] {
      if (index == 0) {
        return refusal;
      }
      Wr* const rest = std::exchange(chain[index - 1].next, nullptr);
      const PostResult before = self.post_without_lost_memory(chain, index);
      chain[index - 1].next = rest;
      return before ? PostResult(refusal, index) : before;
    }
  }
  return self.post_without_lost_memory(chain, count);
}

template <typename Wr>
PostResult TypedChainStorage<Wr>::post_without_lost_memory(Wr* chain, std::uint32_t count) noexcept {
  detail::PreparedRequest* const kept = prepared.data() + (chain - owner_->requests);
  bool changed_flags = false;
  for (std::uint32_t index = 0; index < count; ++index) {
    Wr& request = chain[index];
    const detail::MemoryId* source = sources.data() + kept[index].first_element;
    for (detail::Sge& element :
         std::span(request.elements, static_cast<std::size_t>(request.element_count))) {
      if (is_gone(*source)) [[unlikely]] {
        element.key = no_key;
        if (is_freed(*source, element) && clear_inline(request)) {
          changed_flags = kept[index].was_inline = true;
        }
      }
      ++source;
    }
  }
  const PostResult result = direct_.post(direct_.queue, chain, count);
  if constexpr (std::is_same_v<Wr, detail::SendWr>) {
    for (std::uint32_t index = 0; changed_flags && index < count; ++index) {
      if (std::exchange(kept[index].was_inline, false)) {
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

void detail::check_edit(ChainStorage& storage, PreparedRequest& request) noexcept {
  storage.check_edit(request);
}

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
