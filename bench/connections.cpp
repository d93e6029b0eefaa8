// What many connections cost. One process opens them to an active echo server, and sends a message on each.
// They rest, and then both ends close them all at once.

#include <fmt/format.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <stdexcept>
#include <thread>
#include <vector>

#include "partner.hpp"
#include "text.hpp"
#include "verbena/endpoints/active_endpoint_group.hpp"

namespace verbena::floors {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t connects_at_once = 100;
constexpr std::size_t message_size = 8;
constexpr auto patience = 30s;

enum class Stage : std::uint8_t { starting, listening, closing, closed };

/// What the two processes share.
struct Board {
  std::atomic<Stage> stage = Stage::starting;
  pid_t server = 0;
  std::uint16_t port = 0;

  void await(Stage wanted) const {
    while (stage != wanted) {
      std::this_thread::sleep_for(1ms);
    }
  }
};

class Echo final : public ActiveEndpoint {
  void on_set_up() override {
    buffer_ = allocate(message_size);
    post_receive(receive(buffer_)).throw_if_failed();
  }
  void on_completion(const WorkCompletion& completion) override {
    if (completion.is_success()) {
      post_send(send(buffer_)).throw_if_failed();
    }
  }

  Buffer buffer_;
};

void serve(TransportSet transports, Board& board) {
  ActiveEndpointGroup<Echo> group({.group = {.transports = transports}, .wait_mode = WaitMode::sleep});
  const auto listener = group.create_server_endpoint();
  listener->accept_all();
  listener->bind("127.0.0.1:0");
  board.server = getpid();
  board.port = listener->local_address().port();
  board.stage = Stage::listening;
  board.await(Stage::closing);
  group.close();
  board.stage = Stage::closed;
  pause();
}

class Clients {
 public:
  Clients(TransportSet transports, std::uint16_t port)
      : group_({.transports = transports}),
        server_("127.0.0.1", port),
        buffer_(group_.allocate(2 * message_size)) {}

  void add(std::size_t count) {
    for (std::size_t left = count; left > 0; left -= std::min(left, connects_at_once)) {
      add_at_once(std::min(left, connects_at_once));
    }
  }
  void close() {
    group_.close();
    endpoints_.clear();
  }

 private:
  void add_at_once(std::size_t count) {
    for (std::size_t index = 0; index < count; ++index) {
      endpoints_.emplace_back(group_.create_endpoint())->start_connect(server_, patience);
    }
    const auto added = std::span(endpoints_).last(count);
    for (const auto& endpoint : added) {
      static_cast<void>(endpoint->finish_connect(forever));  // The connect has its own deadline.
      endpoint->post_receive(receive(buffer_.slice(0, message_size))).throw_if_failed();
      endpoint->post_send(send(buffer_.slice(message_size, message_size))).throw_if_failed();
    }
    for (const auto& endpoint : added) {
      endpoint->wait_for_completion(patience).throw_if_failed();
    }
  }

  EndpointGroup<> group_;
  Address server_;
  Buffer buffer_;
  std::vector<std::shared_ptr<Endpoint>> endpoints_;
};

double resident_kib(pid_t process) {
  std::ifstream pages(fmt::format("/proc/{}/statm", process));
  double mapped = 0;
  double resident = 0;
  if (!(pages >> mapped >> resident)) {
    throw std::runtime_error("cannot read the resident size from /proc");
  }
  return resident * static_cast<double>(sysconf(_SC_PAGESIZE)) / 1024;
}

double microseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

void measure(std::string_view transport, std::size_t count, std::size_t own_cpu, std::size_t server_cpu) {
  rlimit descriptors{};
  checked(getrlimit(RLIMIT_NOFILE, &descriptors), "getrlimit");
  descriptors.rlim_cur = descriptors.rlim_max;
  checked(setrlimit(RLIMIT_NOFILE, &descriptors), "setrlimit");

  const TransportSet transports = TransportSet::parse(transport);
  Board& board = *new (map_shared(sizeof(Board))) Board();
  const Partner server(server_cpu, [&] { serve(transports, board); });
  pin_to(own_cpu);
  board.await(Stage::listening);
  Clients clients(transports, board.port);
  clients.add(1);  // What a process pays once is not counted.
  const double server_before = resident_kib(board.server);
  const double client_before = resident_kib(getpid());

  const Clock::time_point opening = Clock::now();
  clients.add(count);
  const double open_time = microseconds_since(opening);

  std::this_thread::sleep_for(1s);  // Idle connections give pages back after half of that.
  const double server_growth = resident_kib(board.server) - server_before;
  const double client_growth = resident_kib(getpid()) - client_before;

  const Clock::time_point closing = Clock::now();
  board.stage = Stage::closing;
  clients.close();
  board.await(Stage::closed);
  const double close_time = microseconds_since(closing);

  const auto each = [count](double total) { return total / static_cast<double>(count); };
  fmt::print("{} connections, each: open {:.0f} us, close {:.0f} us, server {:.1f} KiB, client {:.1f} KiB\n",
             count, each(open_time), each(close_time), each(server_growth), each(client_growth));
}

}  // namespace
}  // namespace verbena::floors

int main(int argc, char** argv) {
  using verbena::cli::parse_number;
  try {
    if (argc != 5) {
      throw std::invalid_argument("give TRANSPORT COUNT CPU CPU");
    }
    verbena::floors::measure(argv[1], parse_number(argv[2], 1, 1'000'000),
                             parse_number(argv[3], 0, CPU_SETSIZE - 1),
                             parse_number(argv[4], 0, CPU_SETSIZE - 1));
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "verbena_connections: {}\n", error.what());
    return 1;
  }
}
