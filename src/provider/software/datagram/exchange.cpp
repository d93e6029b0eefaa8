#include "provider/software/datagram/exchange.hpp"

#include "base/logging.hpp"
#include "provider/software/software.hpp"

namespace verbena::software {
namespace {

constexpr std::uint32_t channel_slots = 64;
constexpr std::uint32_t slot_size = DatagramHeader::size + DatagramHeader::max_payload;
constexpr std::chrono::milliseconds stall_check_period{250};
/// For one process that takes nothing.
constexpr std::size_t most_kept_datagrams = 8192;
/// Beyond this, callers are turned away.
constexpr std::size_t most_channels = 4096;

enum class ExchangeTimer : std::uint8_t { completions, stalls };

}  // namespace

/// One direction between this process and another. A request's id is the channel's, and then its slot.
struct DatagramExchange::Channel {
  Channel() = default;
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel() {
    if (connection) {
      connection->close();
    }
  }

  [[nodiscard]] std::span<std::byte> slot(std::uint64_t index) const noexcept {
    return memory->bytes().subspan(index % channel_slots * slot_size, slot_size);
  }
  [[nodiscard]] detail::Sge element(std::uint64_t index, std::size_t length) const noexcept {
    return {reinterpret_cast<std::uintptr_t>(slot(index).data()), static_cast<std::uint32_t>(length),
            memory->keys().local};
  }
  void post_receive(std::uint64_t index) const noexcept {
    detail::Sge place = element(index, slot_size);
    const detail::ReceiveWr request{
        .id = (id * channel_slots) + index, .next = nullptr, .elements = &place, .element_count = 1};
    static_cast<void>(queue_pair->post_receives(&request));  // It fails only once the channel has.
  }
  void post_sends() {
    for (; is_up && !waiting.empty() && posted - completed < channel_slots; waiting.pop_front()) {
      std::ranges::copy(waiting.front(), slot(posted).data());
      detail::Sge source = element(posted++, waiting.front().size());
      detail::SendWr request{};
      request.id = id * channel_slots;
      request.elements = &source;
      request.element_count = 1;
      request.opcode = detail::SendOpcode::send;
      static_cast<void>(queue_pair->post_sends(&request, 1));
    }
  }

  std::uint64_t id = 0;
  QueuePairAddress peer;
  base::LazyArray<std::byte> storage{std::size_t{channel_slots} * slot_size};
  std::shared_ptr<provider::MemoryRegion> memory;
  std::shared_ptr<QueuePair> queue_pair;
  std::shared_ptr<Connection> connection;
  bool is_up = false;

  // Outgoing.
  std::deque<std::vector<std::byte>> waiting;
  std::deque<Report> reports;  // For those under way, and then those that wait.
  std::uint64_t posted = 0;
  std::uint64_t completed = 0;
  std::uint32_t idle_checks = 0;
  [[nodiscard]] bool is_stalled() const noexcept { return idle_checks >= 2; }
};

DatagramExchange& DatagramExchange::get() {
  struct Instance {
    Instance() {
      device_thread().add(*exchange);
      static_cast<void>(exchange->completions_->request_notify(Notify::all));
      Port::get().set_datagram_handler([](const std::shared_ptr<Connection>& connection,
                                          QueuePairAddress caller) { get().on_call(connection, caller); });
    }
    std::shared_ptr<DatagramExchange> exchange = std::make_shared<DatagramExchange>();
  };
  return *base::per_process<Instance>().exchange;
}

DatagramExchange::DatagramExchange()
    : domain_(device()->create_protection_domain()),
      completions_(base::make_owned<PollingQueue>(
          device(), provider::CompletionQueueSetup{.capacity = channel_slots})) {
  completions_->allow_growth();
  completions_->set_event_handler(
      [this] { device_thread().set_timer(*this, ExchangeTimer::completions, Deadline()); });
}

void DatagramExchange::add(std::uint32_t number, const std::shared_ptr<DatagramQueuePair>& queue_pair) {
  const std::scoped_lock lock(mutex_);
  queue_pairs_[number] = queue_pair;
}

void DatagramExchange::remove(std::uint32_t number, const DatagramQueuePair& queue_pair) noexcept {
  const std::scoped_lock lock(mutex_);
  if (const auto found = queue_pairs_.find(number);
      found != queue_pairs_.end() && found->second.get() == &queue_pair) {
    queue_pairs_.erase(found);
  }
}

DatagramExchange::Channel& DatagramExchange::open_channel(std::shared_ptr<Connection> connection,
                                                          QueuePairAddress peer, bool is_outgoing) {
  auto channel = std::make_shared<Channel>();
  channel->connection = std::move(connection);
  const std::uint64_t id = channel->id = ++latest_channel_;
  channel->peer = peer;
  channel->memory = domain_->register_memory({&channel->storage[0], std::size_t{channel_slots} * slot_size},
                                             Access::local_write);
  channel->queue_pair = std::static_pointer_cast<QueuePair>(
      channel->connection->create_queue_pair({.domain = domain_,
                                              .send_completions = completions_,
                                              .receive_completions = completions_,
                                              .limits = {.sends = is_outgoing ? channel_slots : 1,
                                                         .receives = is_outgoing ? 0 : channel_slots,
                                                         .send_elements = 1,
                                                         .receive_elements = 1},
                                              .signal_all = true}));
  channel->connection->adopt([this, id](const provider::Event& event) {
    device_thread().post([this, id, is_up = event.type == EventType::established] {
      const std::scoped_lock lock(mutex_);
      while (take_completions() && !is_up) {  // What came before the end.
      }
      if (const auto found = channels_.find(id); found != channels_.end() && is_up) {
        found->second->is_up = true;
        found->second->post_sends();
      } else {
        close_channel(id);
      }
    });
  });
  return *channels_.emplace(id, std::move(channel)).first->second;
}

void DatagramExchange::close_channel(std::uint64_t id) noexcept {
  if (const auto node = channels_.extract(id)) {
    if (const auto found = outgoing_.find(node.mapped()->peer);
        found != outgoing_.end() && found->second == id) {
      outgoing_.erase(found);
    }
  }
}

void DatagramExchange::on_call(const std::shared_ptr<Connection>& connection, QueuePairAddress caller) {
  const std::scoped_lock lock(mutex_);
  if (channels_.size() >= most_channels) {
    connection->close();
    return;
  }
  const Channel& channel = open_channel(connection, caller, false);
  for (std::uint32_t index = 0; index < channel_slots; ++index) {
    channel.post_receive(index);
  }
  // With no reads, nothing that the caller sends can make this side's close wait.
  connection->accept({.initiator_depth = 0, .responder_resources = 0});
}

void DatagramExchange::send(std::uint32_t source, QueuePairAddress destination,
                            std::span<const std::byte> datagram, Report report) {
  const std::scoped_lock lock(mutex_);
  const bool is_local = destination.host == Host::local();
  if (is_local && queue_pairs_.contains(destination.number)) {
    return deliver(destination.host, datagram);
  }
  if (!is_local && !Host::is_networked()) {
    if (!std::exchange(has_named_the_flag_, true)) {
      base::log(LogLevel::warning, "dropped a datagram: {}", needs_network(destination.host.to_string()));
    }
    return;
  }
  destination.number -= destination.number % Port::block_size;
  if (!outgoing_.contains(destination)) {
    const Channel& opened = open_channel(Port::open(destination), destination, true);
    outgoing_[destination] = opened.id;
    const Call call{.caller = {.number = source, .host = Host::local()},
                    .callee = Call::any_datagram_queue_pair};
    opened.connection->connect({.private_data = call.encode()}, Deadline::max());
  }
  Channel& channel = *channels_.at(outgoing_.at(destination));
  if (channel.is_stalled() && channel.waiting.size() >= most_kept_datagrams) {
    return;
  }
  channel.reports.push_back(channel.is_stalled() ? nullptr : std::move(report));
  channel.waiting.emplace_back(datagram.begin(), datagram.end());
  channel.post_sends();
  if (!std::exchange(checks_for_stalls_, true)) {
    device_thread().set_timer(*this, ExchangeTimer::stalls, Clock::now() + stall_check_period);
  }
}

void DatagramExchange::deliver(Host source, std::span<const std::byte> datagram) noexcept {
  const std::optional<DatagramHeader> header = DatagramHeader::decode(datagram);
  if (const auto found = header ? queue_pairs_.find(header->destination) : queue_pairs_.end();
      found != queue_pairs_.end()) {
    found->second->deliver(source, *header, datagram.subspan(DatagramHeader::size));
  }
}

void DatagramExchange::take(const WorkCompletion& completion) {
  const auto found = channels_.find(completion.id() / channel_slots);
  if (found == channels_.end() || !completion.is_success()) {
    return;  // An event ends the channel.
  }
  Channel& channel = *found->second;
  if (completion.is_receive()) {
    const std::uint64_t index = completion.id() % channel_slots;
    if (completion.opcode() == Opcode::receive) {
      deliver(channel.peer.host, channel.slot(index).first(completion.length()));
    }
    channel.post_receive(index);
  } else {
    ++channel.completed;
    channel.idle_checks = 0;
    channel.reports.pop_front();
    channel.post_sends();
  }
}

// The queue stays armed, so that its links are always the background thread's.
bool DatagramExchange::take_completions() {
  static_cast<void>(completions_->request_notify(Notify::all));
  std::array<WorkCompletion, channel_slots> batch;
  const std::size_t count = completions_->poll(batch).count();
  for (const WorkCompletion& completion : std::span(batch).first(count)) {
    take(completion);
  }
  if (count == batch.size()) {
    device_thread().set_timer(*this, ExchangeTimer::completions, Clock::now());
  }
  return count == batch.size();
}

void DatagramExchange::on_timer(base::Reactor::Timer timer) {
  const std::scoped_lock lock(mutex_);
  if (timer == ExchangeTimer::completions) {
    take_completions();
    return;
  }
  checks_for_stalls_ = false;
  for (const auto& entry : outgoing_) {
    Channel& channel = *channels_.at(entry.second);
    if (!channel.reports.empty() && !channel.is_stalled()) {
      ++channel.idle_checks;
      checks_for_stalls_ = true;
    }
    if (channel.is_stalled()) {
      std::ranges::fill(channel.reports, nullptr);
    }
  }
  if (checks_for_stalls_) {
    device_thread().set_timer(*this, ExchangeTimer::stalls, Clock::now() + stall_check_period);
  }
}

}  // namespace verbena::software
