#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <thread>

#include "dropin/adapter.hpp"
#include "dropin/event_queue.hpp"
#include "dropin/privileges.hpp"
#include "dropin/quota.hpp"
#include "dropin/recent_senders.hpp"
#include "provider/software/instruments/instruments.hpp"
#include "provider/software/memory/domain.hpp"
#include "provider/software/queue_pair/polling_queue.hpp"

// What stands behind the structures of libibverbs. Each begins with its structure, which the program reads
// and inline functions call through.

namespace verbena::dropin {

/// It cannot be destroyed while another object uses it.
struct Resource {
  base::ProcessStamp stamp;
  std::atomic<std::uint32_t> users = 0;
  Share share;  // Of the limit on objects of its kind.

  void check_unused(const char* by_what) const {
    if (users != 0) {
      refuse(EBUSY, "it is still in use by {} {}", users.load(), by_what);
    }
  }
};

/// A pointer that counts as a user. It may be null.
template <typename Object>
class Use {
 public:
  Use() noexcept = default;
  explicit Use(Object* object) noexcept : object_(object) {
    if (object != nullptr) {
      ++object->users;
    }
  }

  [[nodiscard]] Object* get() const noexcept { return object_.get(); }
  Object* operator->() const noexcept { return get(); }

 private:
  struct Release {
    void operator()(Object* object) const noexcept { --object->users; }
  };

  std::unique_ptr<Object, Release> object_;
};

/// The object behind a structure that the program passes.
template <typename Object, typename Native>
Object& own(Native* native) {
  Object& object = Object::of(required(native));
  if (object.stamp.is_inherited()) {
    refuse(EIO, "that object is the parent process's; after fork(), open the device anew");
  }
  // Those from which others are made, or that only control calls take.
  if constexpr (requires { object.check_device(); }) {
    object.check_device();
  }
  return object;
}

/// Runs `release(object)` and deletes it. A forked child leaves its parent's objects alone.
template <typename Object, typename Native, typename Release>
int destroy_call(const char* call, Native* native, Release release) noexcept {
  const int failure = status_call(call, [&] {
    describe_call("{}", fmt::ptr(native));
    if (Object& object = Object::of(required(native)); !object.stamp.is_inherited()) {
      release(object);
      delete &object;
    }
  });
  base::take_for_sanitizer(&acknowledgements);
  return failure;
}

template <typename Object, typename Native>
struct Behind : Native, Resource {
  // NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility): an aggregate is initialised by its maker.
  Behind() noexcept : Native() {}
  static Object& of(Native& native) noexcept { return static_cast<Object&>(native); }
};

/// Its children keep it, so it may be closed before they are destroyed.
struct Context : verbs_context {
  static Context& of(ibv_context& native) noexcept {
    return static_cast<Context&>(*reinterpret_cast<verbs_context*>(reinterpret_cast<std::byte*>(&native) -
                                                                   offsetof(verbs_context, context)));
  }

  void raise(EventSource& source, const ibv_async_event& event) noexcept {
    observe_event(ibv_event_type_str(event.event_type), 0);
    try {
      events.push(source, event);
    } catch (const std::bad_alloc&) {
      base::log(LogLevel::error, "there was no memory left for an event");
    }
  }

  void check_device() const {
    if (device->is_lost()) {
      decline(EIO, "the device has {}", device->is_removed ? "been removed" : "failed");
    }
  }

  base::ProcessStamp stamp;
  const Adapter* adapter = nullptr;
  software::Device* device = nullptr;
  EventQueue<ibv_async_event> events;
  EventSource device_events;      // Nothing waits for their acknowledgement.
  base::Signal no_commands;       // Programs expect `cmd_fd` to be open.
  std::shared_ptr<Context> self;  // Until it is closed.
};

struct Domain : Behind<Domain, ibv_pd> {
  void check_device() const { owner->check_device(); }

  std::shared_ptr<Context> owner;
  std::shared_ptr<software::Domain> domain;
  RecentSenders recent_senders;
};

struct AllocatedBuffer : Resource {
  Use<Domain> parent;
  std::shared_ptr<provider::MemoryRegion> memory;
};

struct Region : Behind<Region, ibv_mr> {
  Use<Domain> parent;
  Use<AllocatedBuffer> buffer;
  std::shared_ptr<provider::MemoryRegion> region;
  PinnedPages pages;
  std::uint64_t address = 0;  // What requests call its first byte, unless it is zero-based.
  unsigned access = 0;
};

struct Window : Behind<Window, ibv_mw> {
  Use<Domain> parent;
  software::Presence presence{software::instruments(), "a memory window", this};
  std::uint32_t first_key = 0;
};

struct Channel : Behind<Channel, ibv_comp_channel> {
  std::shared_ptr<software::CompletionChannel> events;
};

/// `ibv_cq` is the start of `ibv_cq_ex`.
struct CompletionQueue : Behind<CompletionQueue, ibv_cq_ex>, EventSource {
  using Behind::of;
  static CompletionQueue& of(ibv_cq& native) noexcept { return of(reinterpret_cast<ibv_cq_ex&>(native)); }
  ibv_cq* native() noexcept { return ibv_cq_ex_to_cq(this); }
  void check_device() const { owner->check_device(); }

  std::shared_ptr<Context> owner;
  Use<Channel> reports_to;
  std::shared_ptr<software::PollingQueue> queue;
  std::atomic<bool> has_reported_overflow = false;
  std::atomic<std::thread::id> event_taker;  // The latest.
  std::mutex polling;                        // From ibv_start_poll() to ibv_end_poll().
  ibv_wc current{};
};

struct SharedQueue : Behind<SharedQueue, ibv_srq>, EventSource {
  void check_device() const { parent->check_device(); }

  Use<Domain> parent;
  std::shared_ptr<software::SharedReceiveQueue> queue;
  std::atomic<std::uint32_t> limit = 0;
};

struct AddressHandle : Behind<AddressHandle, ibv_ah> {
  Use<Domain> parent;
  software::Presence presence{software::instruments(), "an address handle", this};
  std::uint32_t path = 0;  // Its number with the DatagramRouter.
};

/// What a post of receives returns, with its line and `refused`.
int finish_receives(const char* call, PostResult result, ibv_recv_wr* first, ibv_recv_wr** refused) noexcept;

// Each fills in the calls that programs make through a context.
void add_completion_calls(verbs_context& context) noexcept;
void add_memory_calls(verbs_context& context) noexcept;
void add_posting_calls(verbs_context& context) noexcept;
void add_queue_pair_calls(verbs_context& context) noexcept;
void add_shared_queue_calls(verbs_context& context) noexcept;

}  // namespace verbena::dropin
