#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "verbena/detail/layout.hpp"
#include "verbena/verbs/work_request.hpp"

// Editors write straight into a prepared chain. They are small views, valid until their method is freed, and
// may be kept. A change applies to later runs: a post has copied all that it needs by the time it returns.
// Edits may come in any order. If they leave a request that a plain post would refuse, execute() refuses it.

namespace verbena {

namespace detail {
/// Owns a prepared chain, and keeps its queue alive.
class ChainStorage;

/// What is kept about each request of a prepared chain.
///
/// execute() does not compare a request's length with its remote buffer. Instead an editor calls check_edit()
/// whenever it leaves the range that has been checked before.
struct PreparedRequest {
  RemoteBuffer remote{};
  std::uint64_t remote_end = 0;
  std::uint64_t checked_length = 0;          // The request is no longer than this.
  std::uint32_t checked_element_length = 0;  // The same if it has one element, and otherwise 0.
  std::uint32_t first_element = 0;           // Among those of the whole chain.
  std::uint8_t element_count = 0;
  bool was_inline = false;  // Set during a post that had to clear the flag.
};

/// If `request` may now be too long, this makes the chain check each later post.
VERBENA_API void check_edit(ChainStorage& storage, PreparedRequest& request) noexcept;

/// Points an element at `slice`. Throws if a Buffer cannot be registered, or if it is too long.
VERBENA_API void set_element(ChainStorage& storage, Sge& element, MemoryId& source, const Slice& slice);

/// What editors need besides the request itself.
template <typename Wr>
struct EditedRequest {
  Wr* request;
  ChainStorage* storage;
  Sge* elements;
  MemoryId* sources;  // One for each element.
  PreparedRequest* prepared;
};
}  // namespace detail

/// Edits one scatter/gather element of a prepared request.
class StatefulSge {
 public:
  /// Where the element starts.
  [[nodiscard]] std::uint64_t address() const noexcept { return element_->address; }
  /// Its length in bytes.
  [[nodiscard]] std::uint32_t length() const noexcept { return element_->length; }
  /// Its local key.
  [[nodiscard]] std::uint32_t local_key() const noexcept { return element_->key; }

  /// Moves it, within the memory that its key covers.
  void set_address(std::uint64_t address) const noexcept { element_->address = address; }
  /// Resizes it.
  void set_length(std::uint32_t length) const noexcept {
    element_->length = length;
    check_length(length);
  }
  /// Changes its key. It is then like Slice::raw(), of which only the device knows whether it is valid.
  void set_local_key(std::uint32_t key) const noexcept {
    element_->key = key;
    source_->record = nullptr;
  }
  /// Sets all three from `slice`. Throws as preparing does.
  void set(const Slice& slice) const {
    detail::set_element(*storage_, *element_, *source_, slice);
    check_length(element_->length);
  }

 private:
  template <typename Wr>
  friend class StatefulRequest;

  StatefulSge(detail::Sge& element, detail::MemoryId& source, detail::ChainStorage* storage,
              detail::PreparedRequest* prepared) noexcept
      : element_(&element), source_(&source), storage_(storage), prepared_(prepared) {}

  void check_length(std::uint32_t length) const noexcept {
    if (length > prepared_->checked_element_length) [[unlikely]] {
      detail::check_edit(*storage_, *prepared_);
    }
  }

  detail::Sge* element_;
  detail::MemoryId* source_;
  detail::ChainStorage* storage_;
  detail::PreparedRequest* prepared_;
};

/// Edits the remote side of a prepared write, read or atomic.
class StatefulRdma {
 public:
  /// The address in the peer's memory.
  [[nodiscard]] std::uint64_t remote_address() const noexcept { return request_->remote_address; }
  /// The peer's key.
  [[nodiscard]] std::uint32_t remote_key() const noexcept { return key(); }

  /// Changes the address. A request that starts within its RemoteBuffer has to end there too. At any other
  /// address, only the peer knows whether it fits.
  void set_remote_address(std::uint64_t address) const noexcept {
    request_->remote_address = address;
    if (prepared_->remote_end - address < prepared_->checked_length) [[unlikely]] {
      detail::check_edit(*storage_, *prepared_);
    }
  }
  /// Changes the key. With another key than its RemoteBuffer's, only the peer knows whether the request fits.
  void set_remote_key(std::uint32_t value) const noexcept {
    if (std::exchange(key(), value) != value) {
      detail::check_edit(*storage_, *prepared_);
    }
  }
  /// Makes `remote` the request's RemoteBuffer, and sets the address and the key from it.
  void set(const RemoteBuffer& remote) const noexcept {
    prepared_->remote = remote;
    prepared_->remote_end = remote.address + remote.length;
    key() = remote.key;
    set_remote_address(remote.address);
  }

 private:
  friend class StatefulWorkRequest;

  explicit StatefulRdma(const detail::EditedRequest<detail::SendWr>& edited) noexcept
      : request_(edited.request), storage_(edited.storage), prepared_(edited.prepared) {}

  [[nodiscard]] std::uint32_t& key() const noexcept {
    return detail::is_atomic(request_->opcode) ? request_->atomic.key : request_->rdma.key;
  }

  detail::SendWr* request_;
  detail::ChainStorage* storage_;
  detail::PreparedRequest* prepared_;
};

/// Edits the operands of a prepared atomic.
class StatefulAtomic {
 public:
  /// What a fetch-and-add adds.
  [[nodiscard]] std::uint64_t addend() const noexcept { return operands_->compare_or_add; }
  /// What a compare-and-swap compares with.
  [[nodiscard]] std::uint64_t expected() const noexcept { return operands_->compare_or_add; }
  /// What a compare-and-swap stores.
  [[nodiscard]] std::uint64_t desired() const noexcept { return operands_->swap; }

  /// Changes what a fetch-and-add adds.
  void set_addend(std::uint64_t value) const noexcept { operands_->compare_or_add = value; }
  /// Changes what a compare-and-swap compares with.
  void set_expected(std::uint64_t value) const noexcept { operands_->compare_or_add = value; }
  /// Changes what a compare-and-swap stores.
  void set_desired(std::uint64_t value) const noexcept { operands_->swap = value; }

 private:
  friend class StatefulWorkRequest;

  explicit StatefulAtomic(detail::SendWr::Atomic& operands) noexcept : operands_(&operands) {}

  detail::SendWr::Atomic* operands_;
};

/// What the editors of sends and of receives share.
template <typename Wr>
class StatefulRequest {
 public:
  /// Methods make editors; see PostSendMethod::work_request().
  explicit StatefulRequest(const detail::EditedRequest<Wr>& edited) noexcept : edited_(edited) {}

  /// The request's id.
  [[nodiscard]] std::uint64_t id() const noexcept { return request().id; }
  /// Changes the id.
  void set_id(std::uint64_t id) const noexcept { request().id = id; }

  /// How many elements are in use.
  [[nodiscard]] std::uint32_t element_count() const noexcept {
    return static_cast<std::uint32_t>(request().element_count);
  }
  /// Uses only the first `count` elements. Throws `std::out_of_range` for more than were prepared.
  void set_element_count(std::uint32_t count) const {
    if (count > edited_.prepared->element_count) [[unlikely]] {
      detail::throw_out_of_range("element count", count, edited_.prepared->element_count);
    }
    request().element_count = static_cast<std::int32_t>(count);
    request().elements = count != 0 ? edited_.elements : &detail::no_element;
  }
  /// An editor for an element, in use or not. Throws `std::out_of_range` past those that were prepared.
  [[nodiscard]] StatefulSge sge(std::size_t index) const {
    if (index >= edited_.prepared->element_count) [[unlikely]] {
      detail::throw_out_of_range("scatter/gather element", index, edited_.prepared->element_count);
    }
    return {edited_.elements[index], edited_.sources[index], edited_.storage, edited_.prepared};
  }

 protected:
  /// The request in the chain.
  [[nodiscard]] Wr& request() const noexcept { return *edited_.request; }
  /// What the editors of its parts need.
  [[nodiscard]] const detail::EditedRequest<Wr>& edited() const noexcept { return edited_; }

 private:
  detail::EditedRequest<Wr> edited_;
};

/// Edits one request of a PostReceiveMethod.
using StatefulReceiveRequest = StatefulRequest<detail::ReceiveWr>;

/// Edits one request of a PostSendMethod. Its operation is fixed.
class StatefulWorkRequest : public StatefulRequest<detail::SendWr> {
 public:
  using StatefulRequest::StatefulRequest;

  /// Its flags.
  [[nodiscard]] SendFlags flags() const noexcept { return SendFlags{request().flags}; }
  /// Replaces its flags.
  void set_flags(SendFlags flags) const noexcept { request().flags = static_cast<std::uint32_t>(flags); }

  /// Its immediate data.
  [[nodiscard]] std::uint32_t immediate() const noexcept {
    return detail::swap_immediate(request().immediate);
  }
  /// Changes its immediate data. Throws Errc::invalid_argument if it was prepared without any.
  void set_immediate(std::uint32_t value) const {
    if (!detail::has_immediate(request().opcode)) [[unlikely]] {
      detail::throw_error(Errc::invalid_argument, "set the immediate of a request prepared without one");
    }
    request().immediate = detail::swap_immediate(value);
  }

  /// An editor for its remote address and key. A send ignores them.
  [[nodiscard]] StatefulRdma rdma() const noexcept { return StatefulRdma(edited()); }
  /// An editor for its operands. Throws Errc::invalid_argument unless it is an atomic.
  [[nodiscard]] StatefulAtomic atomic() const {
    if (!detail::is_atomic(request().opcode)) [[unlikely]] {
      detail::throw_error(Errc::invalid_argument, "edit the operands of a request that is not an atomic");
    }
    return StatefulAtomic(request().atomic);
  }
};

}  // namespace verbena
