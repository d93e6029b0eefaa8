#pragma once

#include <memory>
#include <span>
#include <vector>

#include "provider/queues.hpp"
#include "verbs/memory_record.hpp"

namespace verbena::detail {

class ChainStorage {
 public:
  /// An editor is about to point an element at `memory`.
  virtual void watch_also(MemoryId memory) = 0;
  /// See detail::check_edit().
  virtual void check_edit(PreparedRequest& request) noexcept = 0;

  std::shared_ptr<provider::WorkQueue> queue;
  std::vector<Sge> elements;
  std::vector<MemoryId> sources;  // One for each element.
  std::vector<PreparedRequest> prepared;
  std::uint64_t longest_request = UINT64_MAX;  // The port's limit, for a send queue.

 protected:
  ~ChainStorage() = default;
};

}  // namespace verbena::detail

namespace verbena::verbs {

/// No device gives this key out.
inline constexpr std::uint32_t no_key = 0;

/// Whether an element, whose memory is gone, would read freed bytes if it went inline.
inline bool is_freed(detail::MemoryId memory, const detail::Sge& element) noexcept {
  return (memory.stamp & detail::MemoryRecord::allocated) != 0 && element.length != 0;
}

/// Has the device look at the request's keys. Returns whether it was inline.
inline bool clear_inline(detail::SendWr& request) noexcept {
  const SendFlags flags{request.flags};
  request.flags = static_cast<std::uint32_t>(without(flags, SendFlags::inlined));
  return has(flags, SendFlags::inlined);
}
inline bool clear_inline(detail::ReceiveWr& /*request*/) noexcept { return false; }

/// A prepared chain goes straight to the provider, with no look at its memory. Yet an inline request needs no
/// key, and an adapter gives a key out again. So the end of that memory changes the method's entry, to one
/// that looks. So does an edit that may have made a request too long.
template <typename Wr>
class TypedChainStorage final : public detail::ChainStorage, MemoryWatcher {
 public:
  TypedChainStorage() = default;
  TypedChainStorage(const TypedChainStorage&) = delete;
  TypedChainStorage& operator=(const TypedChainStorage&) = delete;
  ~TypedChainStorage();

  /// Starts to watch the memory of `chain`, which is complete, and from now on is moved by move_chain().
  void watch(detail::PreparedChain<Wr>& chain);
  static void move(detail::PreparedChain<Wr>& from, detail::PreparedChain<Wr>& to) noexcept;
  void watch_also(detail::MemoryId memory) override;
  void check_edit(detail::PreparedRequest& request) noexcept override;

  std::vector<Wr> requests;
  provider::LoneRequest<Wr> lone{};  // Used in place of `requests` and `elements` where it can be.

 private:
  void on_memory_gone() noexcept override;
  /// Why a plain post would refuse `request` if it had these elements, as far as providers do not check that.
  [[nodiscard]] Errc check_length(const Wr& request, std::span<const detail::Sge> used,
                                  const detail::PreparedRequest& kept) const noexcept;
  void add_watch(MemoryTable& table, detail::MemoryId memory);
  void stop_watching() noexcept;
  void check_each_post() noexcept;
  static PostResult post_first_after_loss(void* queue, Wr* chain, std::uint32_t count) noexcept;
  static PostResult post_checked(void* storage, Wr* chain, std::uint32_t count) noexcept;
  PostResult post_without_lost_memory(Wr* chain, std::uint32_t count) noexcept;

  detail::PostEntry<Wr> direct_{};
  detail::PreparedChain<Wr>* owner_ = nullptr;  // Written under the table's lock.
  const Wr* last_request_ = nullptr;            // Null unless it is watching.
  std::vector<detail::MemoryId> watched_;
  std::ptrdiff_t added_by_editors_ = 0;
};

extern template class TypedChainStorage<detail::SendWr>;
extern template class TypedChainStorage<detail::ReceiveWr>;

}  // namespace verbena::verbs
