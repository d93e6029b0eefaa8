// verbena_servers LOAD INTERFACE TRANSPORT CONNECTIONS SIZE SECONDS CPU CPU puts a load on an echo server in
// another process. docs/contributors/measuring.md describes the loads.

#include <fmt/format.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <ctime>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>

#include "bench/plan.hpp"
#include "partner.hpp"
#include "servers/servers.hpp"
#include "text.hpp"

namespace verbena::servers {
namespace {

using namespace std::chrono_literals;
using Seconds = std::chrono::duration<double>;

constexpr std::byte last_byte{0x5a};
/// A connection's first messages each touch new pages.
constexpr std::uint64_t calls_to_warm_up = 128;

struct Interface {
  std::string_view name;
  void (*run)(const End& end);
  std::unique_ptr<Caller> (*call)(const End& end);
};

constexpr std::array interfaces{
    Interface{"kernel", run_kernel_sockets, call_by_kernel_socket},
    Interface{"selector", run_selector, call_by_socket},
    Interface{"epoll", run_selector_in_epoll, call_by_socket},
    Interface{"asio-socket", run_asio_sockets, call_by_socket},
    Interface{"active-channel", run_active_channels, call_by_channel},
    Interface{"group", run_group_in_epoll, call_by_channel},
    Interface{"asio-channel", run_asio_channels, call_by_channel},
};

/// The client's side of a run.
struct Run {
  const Interface* interface;
  End end;
  Clock::duration duration;
  std::size_t cpu;
  pid_t server;
};

template <typename Condition>
void await(Condition condition) {
  for (const Deadline deadline = Clock::now() + 30s; !condition(); std::this_thread::sleep_for(1ms)) {
    if (Clock::now() > deadline) {
      throw std::runtime_error("the other end did not start");
    }
  }
}

void call_once(Caller& caller) {
  caller.ask();
  caller.take_answer(true);
}

/// Takes `step` for `duration`, and returns how often.
template <typename Step>
double repeat(Clock::duration duration, Step step) {
  double count = 0;
  for (const Deadline end = Clock::now() + duration; count == 0 || Clock::now() < end; ++count) {
    step();
  }
  return count;
}

// Each load returns a rate, so that more is better.

double echo(const Run& run) {
  const floors::Partner client(run.cpu, [&] { run.interface->run(run.end); });
  const std::atomic<std::uint64_t>& round_trips = run.end.board->round_trips;
  const std::uint64_t warm_up = std::min<std::uint64_t>(calls_to_warm_up * run.end.connections, 8192);
  await([&] { return round_trips >= warm_up + (4 * run.end.connections); });
  std::this_thread::sleep_for(run.duration / 5);
  const std::uint64_t before = round_trips;
  const Deadline start = Clock::now();
  std::this_thread::sleep_for(run.duration);
  return static_cast<double>(round_trips - before) / Seconds(Clock::now() - start).count();
}

double paced(const Run& run) {
  clockid_t server_clock{};
  floors::checked(-::clock_getcpuclockid(run.server, &server_clock), "clock_getcpuclockid");
  const auto cpu_seconds = [server_clock] {
    timespec time{};
    ::clock_gettime(server_clock, &time);
    return static_cast<double>(time.tv_sec) + (static_cast<double>(time.tv_nsec) / 1e9);
  };
  // Every connection has been used, and then all but one fall idle.
  std::vector<std::unique_ptr<Caller>> callers(run.end.connections);
  for (std::unique_ptr<Caller>& caller : callers) {
    caller = run.interface->call(run.end);
  }
  for (const std::unique_ptr<Caller>& caller : callers) {
    call_once(*caller);
  }
  const auto step = [&] {
    std::this_thread::sleep_for(1ms);
    call_once(*callers.back());
  };
  repeat(run.duration / 5, step);
  const double before = cpu_seconds();
  const double count = repeat(run.duration, step);
  return count / (cpu_seconds() - before);
}

double quiet(const Run& run) {
  const std::unique_ptr<Caller> busy = run.interface->call(run.end);
  const std::unique_ptr<Caller> seldom = run.interface->call(run.end);
  for (std::uint64_t call = 0; call < calls_to_warm_up; ++call) {
    call_once(*seldom);
  }
  std::vector<Seconds> times;
  repeat(run.duration, [&] {
    repeat(20ms, [&] { call_once(*busy); });
    const Deadline start = Clock::now();
    for (seldom->ask(); !seldom->take_answer(false);) {
      call_once(*busy);
    }
    times.emplace_back(Clock::now() - start);
  });
  std::ranges::sort(times);
  return 1 / times[times.size() / 2].count();
}

double connects(const Run& run) {
  const auto step = [&] { call_once(*run.interface->call(run.end)); };
  repeat(run.duration / 5, step);
  const Deadline start = Clock::now();
  const double count = repeat(run.duration, step);
  return count / Seconds(Clock::now() - start).count();
}

struct Load {
  std::string_view name;
  double (*measure)(const Run& run);
};

constexpr std::array loads{Load{"echo", echo}, Load{"paced", paced}, Load{"quiet", quiet},
                           Load{"connects", connects}};

template <typename Table>
const auto& find_named(const Table& table, std::string_view name) {
  std::string names;
  for (const auto& entry : table) {
    if (entry.name == name) {
      return entry;
    }
    names += fmt::format(" {}", entry.name);
  }
  throw std::invalid_argument(fmt::format("'{}' is none of{}", name, names));
}

void measure(const std::vector<std::string>& words) {
  if (words.size() != 8) {
    throw std::invalid_argument("give LOAD INTERFACE TRANSPORT CONNECTIONS SIZE SECONDS CPU CPU");
  }
  const Load& load = find_named(loads, words[0]);
  const Interface& interface = find_named(interfaces, words[1]);
  ::setenv("VERBENA_TRANSPORT", words[2].c_str(), 1);  // NOLINT(concurrency-mt-unsafe): there is one thread.
  const End server_end{
      .board = new (floors::map_shared(sizeof(Board))) Board{.run = ::getpid(), .port = 0, .round_trips = 0},
      .size = cli::parse_size(words[4], 1, cli::Plan::max_size),
      .is_unix = words[2] == "unix"};
  End client_end = server_end;
  client_end.connections = cli::parse_number(words[3], 1, 100'000);
  const std::size_t cpu = cli::parse_number(words[6], 0, CPU_SETSIZE - 1);
  const Clock::duration duration = cli::parse_seconds(words[5]);

  const floors::Partner server(cli::parse_number(words[7], 0, CPU_SETSIZE - 1),
                               [&] { interface.run(server_end); });
  floors::pin_to(cpu);
  const double rate = load.measure(
      {.interface = &interface, .end = client_end, .duration = duration, .cpu = cpu, .server = server.id()});
  fmt::print("{{\"test\":\"{}\",\"size\":{},\"messages_per_second\":{}}}\n", load.name, client_end.size,
             rate);
}

}  // namespace

Address End::server() const {
  await([this] { return board->port != 0; });
  return {"127.0.0.1", board->port};
}

std::vector<std::byte> End::request() const {
  std::vector<std::byte> bytes(size);
  bytes.back() = is_client() ? last_byte : std::byte();
  return bytes;
}

void End::has_arrived(std::span<const std::byte> message) const {
  if (message.size() != size || message.back() != last_byte) {
    throw std::runtime_error("a message arrived with the wrong bytes");
  }
  if (is_client()) {
    board->round_trips.store(board->round_trips.load(std::memory_order_relaxed) + 1,
                             std::memory_order_relaxed);
  }
}

}  // namespace verbena::servers

int main(int argc, char** argv) {
  try {
    verbena::servers::measure({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "verbena_servers: {}\n", error.what());
    return 1;
  }
}
