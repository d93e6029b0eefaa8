#pragma once

#include <any>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "verbena/asio/library.hpp"
#include "verbena/sockets/selector.hpp"

namespace VERBENA_ASIO_DETAIL {

/// Runs a function at once, on the thread of the context that finds it due. What all sockets of a context
/// share waits through this, and not through one socket's executor, which may be a strand that is busy.
struct AsioInlineExecutor {
  [[nodiscard]] asio::execution_context& query(asio::execution::context_t /*property*/) const noexcept {
    return *context;
  }
  /// Newer releases of Asio report through this that a wait could not even begin.
  [[nodiscard]] static auto require(asio::execution::blocking_t::never_t property) noexcept {
    return asio::require(asio::system_executor(), property);
  }
  template <typename Function>
  void execute(Function function) const {
    function();
  }
  bool operator==(const AsioInlineExecutor&) const noexcept = default;

  asio::execution_context* context;
};

/// A socket, as the selector sees it. It is called with none of the selector's locks held.
class AsioSelectable {
 public:
  AsioSelectable() = default;
  AsioSelectable(const AsioSelectable&) = delete;
  AsioSelectable& operator=(const AsioSelectable&) = delete;
  virtual ~AsioSelectable() = default;

  /// What it awaited may now be ready. To hear of that again, it has to await it again.
  virtual void on_ready(Interest ready) = 0;
  /// Completes every operation with `asio::error::operation_aborted`.
  virtual void cancel() = 0;
};

/// An execution context's one Selector, whose descriptor Asio watches while any socket waits. Thread-safe.
/// Its lock comes after a socket's.
class AsioSocketSelector final : public asio::execution_context::service {
 public:
  using key_type = AsioSocketSelector;
  static inline asio::execution_context::id id;

  explicit AsioSocketSelector(asio::execution_context& context) : service(context) {}

  template <typename Channel>
  void add(const std::shared_ptr<AsioSelectable>& socket, Channel& channel) {
    const std::scoped_lock lock(mutex_);
    if (!descriptor_) {
      descriptor_.emplace(AsioInlineExecutor{&context()}, selector_.descriptor());
    }
    channel.set_blocking(false);
    entries_.emplace(socket.get(),
                     Entry{.socket = socket, .key = selector_.add(channel, Interest::none, socket.get())});
  }

  void remove(AsioSelectable& socket) {
    stop_awaiting(socket, Interest::accept | Interest::connect | Interest::read | Interest::write);
    const std::scoped_lock lock(mutex_);
    if (const auto removed = entries_.extract(&socket)) {
      removed.mapped().key.cancel();
    }
  }

  void await(AsioSelectable& socket, Interest interest) {
    const std::scoped_lock lock(mutex_);
    Entry& entry = entries_.at(&socket);
    set_awaited(entry, entry.awaited | interest);
    if (entry.key.is_valid() && !has(entry.key.interests(), interest)) {
      entry.key.set_interests(entry.key.interests() | interest);
    }
    watch();
  }

  void stop_awaiting(AsioSelectable& socket, Interest interests) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = entries_.find(&socket); found != entries_.end()) {
      set_awaited(found->second, without(found->second.awaited, interests));
    }
    if (waiting_sockets_ == 0 && is_watching_) {
      descriptor_->cancel();  // So that the context can run out of work.
    }
  }

 private:
  struct Entry {
    std::weak_ptr<AsioSelectable> socket;
    SelectionKey key;
    Interest awaited = Interest::none;  // The key has these, and keeps others until they are ready in vain.
  };

  // A suspended coroutine often owns the very socket that holds its handler, and nothing else would free
  // either.
  void shutdown() override {
    std::unique_lock lock(mutex_);
    is_watching_ = false;
    if (descriptor_) {
      descriptor_->release();  // It is the selector's.
      descriptor_.reset();
    }
    const auto entries = entries_;
    lock.unlock();
    for (const auto& [address, entry] : entries) {
      if (const auto socket = entry.socket.lock()) {
        socket->cancel();
      }
    }
  }

  void set_awaited(Entry& entry, Interest awaited) {
    waiting_sockets_ -= entry.awaited != Interest::none ? 1U : 0U;
    waiting_sockets_ += awaited != Interest::none ? 1U : 0U;
    entry.awaited = awaited;
  }

  void watch() {
    if (waiting_sockets_ != 0 && descriptor_ && !std::exchange(is_watching_, true)) {
      descriptor_->async_wait(asio::posix::descriptor_base::wait_read, [this](AsioErrorCode) { select(); });
    }
  }

  void select() {
    std::vector<std::pair<std::shared_ptr<AsioSelectable>, Interest>> due;
    {
      const std::scoped_lock lock(mutex_);
      is_watching_ = false;
      for (const SelectionKey& selected : select_in_shared_loop(selector_)) {
        Entry& entry = entries_.at(std::any_cast<AsioSelectable*>(selected.attachment()));
        Interest ready = Interest::none;
        for (const Interest interest :
             {Interest::accept, Interest::connect, Interest::read, Interest::write}) {
          ready |= selected.is_ready(interest) ? interest : Interest::none;
        }
        if (!has(entry.awaited, ready) && selected.is_valid()) {
          selected.set_interests(entry.awaited);
        }
        if (const Interest awaited = ready & entry.awaited; awaited != Interest::none) {
          set_awaited(entry, without(entry.awaited, awaited));
          due.emplace_back(entry.socket.lock(), awaited);
        }
      }
      watch();
    }
    for (const auto& [socket, ready] : due) {
      if (socket) {
        socket->on_ready(ready);
      }
    }
  }

  std::mutex mutex_;
  Selector selector_ = open_selector(TransportSet::all());
  std::optional<asio::posix::basic_stream_descriptor<AsioInlineExecutor>> descriptor_;
  std::unordered_map<AsioSelectable*, Entry> entries_;
  std::size_t waiting_sockets_ = 0;
  bool is_watching_ = false;
};

}  // namespace VERBENA_ASIO_DETAIL
