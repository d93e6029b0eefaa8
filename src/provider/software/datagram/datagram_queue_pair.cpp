#include "provider/software/datagram/datagram_queue_pair.hpp"

#include <algorithm>
#include <unordered_map>

#include "provider/software/datagram/outlet.hpp"
#include "provider/software/queue_pair/send_run.hpp"

namespace verbena::software {

/// A send completes as soon as it has left. Finding its receivers needs the device's lock, which comes before
/// ours. So the link stops at an address that it does not know, and the queue pair looks that up.
class DatagramQueuePair::DatagramLink final : public Link {
 public:
  /// All that get the datagrams for one address.
  struct Destination {
    std::vector<Outlet> outlets{};
    base::Descriptor notices{};  // Of a group.
    bool is_known = false;
    Deadline empty_until{};
  };

  DatagramLink(DatagramQueuePair& queue_pair, LinkHost& host, std::uint32_t mtu)
      : queue_pair_(queue_pair), host_(host), engine_(host.engine()), inlets_(queue_pair.inlets_), mtu_(mtu) {
    inlets_->start(engine_);
  }

  /// The address that it has stopped at, and that one's notices.
  std::optional<std::pair<DatagramAddress, base::Descriptor>> take_question() noexcept {
    if (!std::exchange(has_question_, false)) {
      return std::nullopt;
    }
    return std::pair(latest_address_, std::move(latest_->notices));
  }

  void answer(DatagramAddress address, base::Descriptor notices,
              std::vector<DatagramRouter::Receiver> receivers) {
    constexpr std::chrono::milliseconds time_until_next_look{100};
    Destination& destination = find(address);
    std::vector<Outlet> outlets;
    for (DatagramRouter::Receiver& receiver : receivers) {
      const auto earlier =
          std::ranges::find(destination.outlets, receiver.envelope.destination, &Outlet::destination);
      outlets.push_back(earlier != destination.outlets.end() && earlier->has_ring()
                            ? std::move(*earlier)
                            : Outlet(std::move(receiver)));
    }
    destination = {.outlets = std::move(outlets),
                   .notices = std::move(notices),
                   .is_known = true,
                   .empty_until = Clock::now() + time_until_next_look};
    is_waiting_for_answer_ = false;
    next_outlet_ = 0;
    transmit();
  }

  [[nodiscard]] pollfd interest() const noexcept override { return {.fd = -1, .events = 0, .revents = 0}; }
  [[nodiscard]] bool polls_socket() const noexcept override { return false; }

  /// A short datagram for a ring that is open has left when this returns.
  [[gnu::flatten]] const detail::SendWr* take_shortcut(const detail::SendWr* request) noexcept override {
    SendRun run(engine_);
    const std::byte* const source = run.admit<detail::SendOpcode::send>(*request);
    if (source == nullptr || run.room() == 0 || latest_ == nullptr ||
        latest_address_ != DatagramAddress{request->remote_address} || !latest_->is_known ||
        latest_->notices || latest_->outlets.size() != 1) [[unlikely]] {
      return request;
    }
    const std::uint32_t length = request->elements->length;
    const SendFlags flags = run.flags_of(*request);
    if (length > mtu_ || !latest_->outlets.front().put_at_once({source, length}, flags,
                                                               key_for(request->rdma.key))) [[unlikely]] {
      return request;
    }
    run.finish_with_success(request->id, detail::SendOpcode::send, length, flags);
    return request->next;
  }
  void transmit() override {
    is_waiting_for_room_ = false;
    while (const Request* request =
               is_waiting_for_answer_ || !engine_.is_ready() ? nullptr : engine_.next_request()) {
      if (request->length > mtu_) [[unlikely]] {
        // InfiniBand's specification, C10-93.1.1, has no packet for it, and no error.
        base::log(LogLevel::warning, "queue pair {:#x} dropped a datagram of {} bytes, since the MTU is {}",
                  engine_.number(), request->length, mtu_);
      } else if (!send(*request)) {
        return;
      }
      engine_.mark_sent(*request);
      engine_.complete_until(engine_.sent());
    }
  }
  void on_receives_posted() override { inlets_->on_receives_posted(engine_); }
  bool progress() override {
    const Position sent = engine_.sent();
    if (is_waiting_for_room_) [[unlikely]] {
      transmit();
    }
    return inlets_->progress(host_) || engine_.sent() != sent;
  }
  bool poll(PollArray& array) override {
    if (is_waiting_for_room_) [[unlikely]] {
      return progress();
    }
    return inlets_->poll(host_, array);
  }
  bool on_ready() override {
    inlets_->sweep();
    return progress();
  }
  void on_timer() override { progress(); }
  bool arm(const Waker& message, const Waker& /*completion*/) override {
    return inlets_->arm(engine_, message);
  }
  void disarm() noexcept override { inlets_->disarm(); }
  void on_ring(Waker::Kind /*kind*/) noexcept override { inlets_->on_ring(); }
  void on_quiet() override { inlets_->on_quiet(); }

  void trim() override {
    if (engine_.sent() != engine_.posted()) {
      return;
    }
    latest_ = nullptr;
    std::erase_if(destinations_, [](auto& entry) {
      return !entry.second.notices && std::ranges::none_of(entry.second.outlets, &Outlet::has_ring);
    });
    for (auto& [address, destination] : destinations_) {
      std::ranges::for_each(destination.outlets, &Outlet::trim);
    }
  }
  void stop(Ending /*ending*/) noexcept override { inlets_->stop(); }
  Closing wind_down() noexcept override { return {}; }

 private:
  Destination& find(DatagramAddress address) {
    if (latest_ == nullptr || latest_address_ != address) {
      latest_ = &destinations_[address];
      latest_address_ = address;
    }
    return *latest_;
  }

  [[nodiscard]] std::uint32_t key_for(std::uint32_t asked) const noexcept {
    constexpr std::uint32_t use_own_key = 1U << 31U;
    return (asked & use_own_key) != 0 ? inlets_->key() : asked;
  }

  static bool is_up_to_date(const Destination& destination) noexcept {
    if (destination.notices) [[unlikely]] {
      return destination.is_known && !names::take_notice(destination.notices);
    }
    return destination.is_known && (!destination.outlets.empty() || Clock::now() < destination.empty_until);
  }

  /// Returns whether the request is over.
  bool send(const Request& request) {
    constexpr std::chrono::microseconds pause_for_room{100};
    Destination& destination = find(DatagramAddress{request.remote_address});
    if (next_outlet_ == 0 && !is_up_to_date(destination)) [[unlikely]] {
      return ask(destination);
    }
    const std::uint32_t key = key_for(request.remote_key);
    for (; next_outlet_ < destination.outlets.size(); ++next_outlet_) {
      const Outlet::Result result = destination.outlets[next_outlet_].put(engine_, request, key);
      if (result == Outlet::Result::no_room) {
        is_waiting_for_room_ = true;
        host_.wake_by(Clock::now() + pause_for_room);
        return false;
      }
      if (result == Outlet::Result::bad_memory) {
        engine_.fail_request(engine_.sent(), CompletionStatus::local_protection_error);
        return false;
      }
      if (result == Outlet::Result::no_session &&
          !destination.notices) {  // A member that has died gets no more.
        return ask(destination);
      }
    }
    next_outlet_ = 0;
    return true;
  }

  // The thread that posts answers as soon as it has let go of the lock. The device thread is for any other
  // time.
  bool ask(Destination& destination) {
    destination.is_known = false;
    has_question_ = is_waiting_for_answer_ = true;
    queue_pair_.needs_receivers_ = true;
    queue_pair_.reactor_.post([weak = queue_pair_.weak_from_this()] {
      if (const auto alive = std::static_pointer_cast<DatagramQueuePair>(weak.lock());
          alive && alive->needs_receivers_) {
        alive->find_receivers();
      }
    });
    return false;
  }

  DatagramQueuePair& queue_pair_;
  LinkHost& host_;
  Engine& engine_;
  const std::shared_ptr<Inlets> inlets_;
  const std::uint32_t mtu_;
  std::unordered_map<DatagramAddress, Destination> destinations_;
  Destination* latest_ = nullptr;
  DatagramAddress latest_address_{};
  std::size_t next_outlet_ = 0;  // For the oldest request.
  bool has_question_ = false;
  bool is_waiting_for_answer_ = false;
  bool is_waiting_for_room_ = false;
};

void DatagramQueuePair::set_key(std::uint32_t key) noexcept {
  const base::Held lock(lock_);
  inlets_->set_key(key);
}

void DatagramQueuePair::start(std::uint32_t mtu) {
  if (!has_link()) {
    QueuePair::start({.capabilities = {.immediate_data = true}});
    attach([&](LinkHost& host) { return std::make_unique<DatagramLink>(*this, host, mtu); },
           {.peer_name = "its peers"});
  }
}

// A reset, which would take the link away between the question and its answer, needs the device's lock too.
void DatagramQueuePair::find_receivers() noexcept {
  const base::CancellationGuard no_cancel;
  const auto device_lock = router_.device().lock();
  const auto take_question = [this] {
    const base::Held lock(lock_);
    needs_receivers_ = false;
    return link_ ? static_cast<DatagramLink&>(*link_).take_question() : std::nullopt;
  };
  while (auto question = take_question()) {
    std::vector<DatagramRouter::Receiver> receivers;
    try {
      receivers = router_.find(number(), question->first, question->second);
    } catch (const std::exception& error) {
      base::log(LogLevel::warning, "queue pair {:#x} drops datagrams: {}", number(), error.what());
      question->second.reset();
    }
    const base::Held lock(lock_);
    if (link_) {
      guard([&] {
        static_cast<DatagramLink&>(*link_).answer(question->first, std::move(question->second),
                                                  std::move(receivers));
      });
      settle();
    }
  }
}

void DatagramQueuePair::take_ring(const Envelope& envelope, std::shared_ptr<shm::Line> line) {
  line->set_owner(key());
  {
    const base::Held lock(lock_);
    inlets_->sweep();
    inlets_->add(envelope, std::move(line));
  }
  on_ready();
}

void DatagramQueuePair::take_datagram(const message::Datagram& datagram) noexcept {
  const base::Held lock(lock_);
  if (link_) {
    inlets_->take(engine_, datagram);
    settle();
  }
}

}  // namespace verbena::software
