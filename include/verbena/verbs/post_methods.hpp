#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "verbena/detail/handle.hpp"
#include "verbena/verbs/request_editors.hpp"
#include "verbena/verbs/stateful_method.hpp"

namespace verbena {

namespace detail {
/// A provider's way in for a null-terminated chain of `count` requests.
template <typename Wr>
struct PostEntry {
  PostResult (*post)(void* queue, Wr* chain, std::uint32_t count) noexcept;
  void* queue;
};

/// Whether the queue of a prepared chain still takes work.
VERBENA_API bool is_open(const ChainStorage& storage) noexcept;

/// A prepared chain, as plain pointers into its storage. The defaults are those of a freed method, so that
/// execute() needs no test for that.
template <typename Wr>
struct PreparedChain {
  static PostResult refuse(void* /*queue*/, Wr* /*chain*/, std::uint32_t /*count*/) noexcept {
    return Errc::freed;
  }

  PostEntry<Wr> entry{&refuse, nullptr};
  Wr* requests = nullptr;
  PreparedRequest* prepared = nullptr;
  Sge* elements = nullptr;
  MemoryId* sources = nullptr;
  std::uint32_t size = 0;
  PostResult latest = Errc::invalid_state;
  std::shared_ptr<ChainStorage> storage{};
};

/// Moves a chain into the place of a freed one. Its storage has to know where it is, to change its entry.
VERBENA_API void move_chain(PreparedChain<SendWr>& from, PreparedChain<SendWr>& to) noexcept;
/// The same for receives.
VERBENA_API void move_chain(PreparedChain<ReceiveWr>& from, PreparedChain<ReceiveWr>& to) noexcept;
}  // namespace detail

/// A chain of requests, prepared once and posted many times. A StatefulMethod: executing it allocates and
/// translates nothing. It does not keep the requests' memory alive: one whose memory is gone ends in a local
/// protection error.
template <typename Wr, typename Editor>
class PostMethod {
 public:
  /// A freed method.
  PostMethod() noexcept = default;
  /// Takes over `other`, and leaves it freed. Editors stay valid.
  PostMethod(PostMethod&& other) noexcept { detail::move_chain(other.chain_, chain_); }
  /// Frees this method and takes over `other`.
  PostMethod& operator=(PostMethod&& other) noexcept {
    if (this != &other) {
      free();
      detail::move_chain(other.chain_, chain_);
    }
    return *this;
  }
  PostMethod(const PostMethod&) = delete;
  PostMethod& operator=(const PostMethod&) = delete;
  ~PostMethod() = default;

  /// Posts the whole chain. If that is refused part of the way, the result says how far it got.
  PostResult execute() noexcept {
    return chain_.latest = chain_.entry.post(chain_.entry.queue, chain_.requests, chain_.size);
  }
  /// Posts `count` requests, from index `first` on. Fails with Errc::invalid_argument past the end.
  PostResult execute(std::size_t first, std::size_t count) noexcept {
    if (first > chain_.size || count > chain_.size - first || count == 0) [[unlikely]] {
      const bool fits = count == 0 && first <= chain_.size;
      return chain_.latest = !chain_.storage ? Errc::freed : (fits ? Errc::none : Errc::invalid_argument);
    }
    Wr& last = chain_.requests[first + count - 1];
    Wr* const rest = std::exchange(last.next, nullptr);
    chain_.latest =
        chain_.entry.post(chain_.entry.queue, chain_.requests + first, static_cast<std::uint32_t>(count));
    last.next = rest;
    return chain_.latest;
  }

  /// An editor for the request at `index`. Throws `std::out_of_range` past the end.
  [[nodiscard]] Editor work_request(std::size_t index) {
    if (index >= chain_.size) [[unlikely]] {
      detail::throw_out_of_range("work request", index, chain_.size);
    }
    detail::PreparedRequest& prepared = chain_.prepared[index];
    return Editor({chain_.requests + index, chain_.storage.get(), chain_.elements + prepared.first_element,
                   chain_.sources + prepared.first_element, &prepared});
  }
  /// The number of requests; 0 once freed.
  [[nodiscard]] std::size_t size() const noexcept { return chain_.size; }

  /// Whether the latest run queued all that it was asked to.
  [[nodiscard]] bool is_success() const noexcept { return chain_.latest.is_success(); }
  /// False once the method is freed or its queue is closed.
  [[nodiscard]] bool is_valid() const noexcept { return chain_.storage && detail::is_open(*chain_.storage); }
  /// Releases the chain. What was posted goes on.
  void free() noexcept {
    chain_.storage.reset();  // Until then another thread may change the entry.
    chain_ = {};
  }

 private:
  friend struct detail::Internals;

  explicit PostMethod(detail::PreparedChain<Wr>& chain) noexcept { detail::move_chain(chain, chain_); }

  detail::PreparedChain<Wr> chain_;
};

/// What QueuePair::prepare_post_send() returns.
using PostSendMethod = PostMethod<detail::SendWr, StatefulWorkRequest>;

/// What QueuePair::prepare_post_receive() and SharedReceiveQueue::prepare_post_receive() return.
using PostReceiveMethod = PostMethod<detail::ReceiveWr, StatefulReceiveRequest>;

}  // namespace verbena
