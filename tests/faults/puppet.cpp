#include "faults/puppet.hpp"

#include <sched.h>
#include <unistd.h>

#include <map>
#include <mutex>
#include <sstream>
#include <thread>

#include "faults/restrictions.hpp"
#include "verbena/base/log.hpp"

namespace verbena::test {
namespace {

constexpr std::size_t visited_size = 100 * kib;

// A connection costs it one descriptor. Every client is told of the same memory.
class Host {
 public:
  Host(TransportSet transports, const Address& address)
      : listener_(events_, {.transports = transports, .handshake_timeout = 1h}) {
    for (const MemoryRegion& region : regions_) {
      std::ranges::copy(region.remote().encode(), std::back_inserter(directory_));
    }
    listener_.bind(address);
    listener_.listen();
    thread_ = std::jthread([this] { serve(); });
  }
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;
  ~Host() { events_.close(); }

  [[nodiscard]] std::uint16_t port() const { return listener_.local_address().value().port(); }

 private:
  void serve() {
    std::vector<ConnectionId> clients;
    try {
      while (const std::optional<ConnectionEvent> event = events_.get_event(forever)) {
        if (event->type == EventType::connect_request) {
          event->id.create_queue_pair(domain_, {.send_completions = completions_});
          event->id.accept({.private_data = directory_});
          clients.push_back(event->id);
        } else if (event->type != EventType::established) {
          std::erase(clients, event->id);
        }
      }
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), Errc::closed) << error.what();
    }
  }

  ProtectionDomain domain_{Device::software()};
  CompletionQueue completions_{Device::software(), {}};
  std::vector<std::byte> ordinary_ = std::vector<std::byte>(visited_size);
  std::array<MemoryRegion, 2> regions_{domain_.allocate(visited_size, {.access = Access::all}),
                                       domain_.register_memory(ordinary_, {.access = Access::all})};
  std::vector<std::byte> directory_;
  EventChannel events_ = EventChannel::create();
  ConnectionId listener_;
  std::jthread thread_;
};

std::string report_visit(TransportSet transports, std::uint16_t port) {
  try {
    Visit visit(transports, port);
    EXPECT_TRUE(visit.works());
    return std::string(to_string(visit.side.id.transport().value())) + ": " +
           visit.side.id.transport_reason();
  } catch (const Error& error) {
    return error.what();
  }
}

class LatestWarning {
 public:
  LatestWarning() {
    set_log(LogLevel::warning, [text = text_](LogLevel, std::string_view message) {
      const std::scoped_lock lock(text->first);
      text->second = message;
    });
  }

  [[nodiscard]] std::string get() const {
    const std::scoped_lock lock(text_->first);
    return text_->second;
  }

 private:
  using Guarded = std::pair<std::mutex, std::string>;
  std::shared_ptr<Guarded> text_ = std::make_shared<Guarded>();
};

VERBENA_PEER(puppet) {
  const LatestWarning warning;
  std::optional<SoftLimit> limit;
  std::optional<DescriptorsLeft> left;
  std::optional<Host> host;
  std::string first;
  std::string second;
  std::string answer;
  const std::map<std::string, std::function<void()>> orders{
      {"become", [&] { become(static_cast<uid_t>(std::stoul(first))); }},
      {"unshare", [&] { answer = ::unshare(CLONE_NEWUSER) == 0 ? "" : "refused"; }},
      {"refuse", [&] { refuse_system_call(first); }},
      {"limit", [&] { limit.emplace(RLIMIT_NOFILE, std::stoul(first)); }},
      {"leave", [&] { left.emplace(std::stoul(first)); }},
      {"fork", fork_bystander},
      {"listen", [&] { answer = std::to_string(host.emplace(TransportSet::parse(first), second).port()); }},
      {"visit", [&] { answer = report_visit(TransportSet::parse(first), port_from_line(second)); }},
      {"held", [&] { answer = std::to_string(held_bytes()); }},
      {"warning", [&] { answer = warning.get(); }}};
  for (std::string line = hear_parent(); !line.empty(); line = hear_parent()) {
    std::string word;
    std::istringstream(line) >> word >> first >> second;
    orders.at(word)();
    tell_parent(std::exchange(answer, {}));
  }
}

ConnectionEvent next_good_event(const EventChannel& events) {
  ConnectionEvent event = next_event(events);
  if (event.error) {
    throw Error(*event.error);
  }
  return event;
}

}  // namespace

std::string Puppet::order(const std::string& line) {
  process.write_line(line);
  return process.read_line();
}

std::uint16_t Puppet::listen(TransportSet transports) {
  return port_from_line(order("listen " + transports.to_string() + " 127.0.0.1:0"));
}

Visit::Visit(TransportSet transports, std::uint16_t port) {
  const EventChannel events = EventChannel::create();
  const ConnectionId id(events, {.transports = transports});
  id.resolve_address({"127.0.0.1", port}, forever);
  next_good_event(events);
  id.resolve_route();
  next_good_event(events);
  side = Side(events, id, {});
  memory_ = side.memory(2 * visited_size);
  id.connect(forever);
  const PrivateData directory = next_good_event(events).private_data;
  remote_ = {RemoteBuffer::decode(directory.bytes()),
             RemoteBuffer::decode(directory.bytes().subspan(directory.size() / 2))};
}

::testing::AssertionResult Visit::works() {
  const std::span<std::byte> fetched = memory_.bytes().subspan(visited_size);
  for (const RemoteBuffer& remote : remote_) {
    fill_pattern(memory_.bytes().first(visited_size), ++seed_);
    side.post(write(memory_.slice(0, visited_size), remote));
    side.run(read(memory_.slice(visited_size, visited_size), remote));
    store_word(memory_, 0, visited_size);
    side.run(fetch_add(memory_.slice(visited_size, 8), remote, 1));
    if (auto same = has_pattern(fetched, seed_); !same) {
      return same;
    }
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult stays_idle(pid_t process,
                                      const std::function<void(std::chrono::milliseconds)>& wait) {
  constexpr std::chrono::milliseconds period = 200ms;
  // Spinning takes all of it, and a good share even on a loaded machine.
  const auto most = period / (under_sanitizer() ? 3 : 10);
  const std::chrono::nanoseconds before = cpu_time(process);
  wait(period);
  const std::chrono::nanoseconds used = cpu_time(process) - before;
  return used < most ? ::testing::AssertionSuccess()
                     : ::testing::AssertionFailure() << "it used " << used / 1ms << " ms of CPU";
}

}  // namespace verbena::test
