#include "command.hpp"

#include <fmt/format.h>
#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "bench/local_peer.hpp"
#include "bench/table.hpp"
#include "bench/test.hpp"
#include "console.hpp"
#include "json.hpp"
#include "peer.hpp"
#include "text.hpp"

namespace verbena::cli {
namespace {

constexpr std::array<std::uint32_t, 9> size_sweep{8,        64,       256,       1 << 10, 4 << 10,
                                                  16 << 10, 64 << 10, 256 << 10, 1 << 20};

template <typename Value>
Value parse_choice(std::string_view text, const std::vector<std::pair<std::string_view, Value>>& choices) {
  std::string names;
  for (const auto& [name, value] : choices) {
    if (name == normalise_name(text)) {
      return value;
    }
    names += fmt::format("{}{}", names.empty() ? "" : ", ", name);
  }
  throw std::invalid_argument(fmt::format("'{}' is not one of {}", text, names));
}

const BenchTest* parse_test(std::string_view text) {
  std::vector<std::pair<std::string_view, const BenchTest*>> choices;
  for (const BenchTest& test : bench_tests()) {
    choices.emplace_back(test.name, &test);
  }
  return parse_choice(text, choices);
}

struct Cpus {
  std::size_t client;
  std::size_t server;
};

Cpus parse_cpus(std::string_view text) {
  const std::size_t comma = text.find(',');
  if (comma == std::string_view::npos) {
    throw std::invalid_argument("give two CPUs, the client's and the server's, such as 0,1");
  }
  return {parse_number(text.substr(0, comma), 0, CPU_SETSIZE - 1),
          parse_number(text.substr(comma + 1), 0, CPU_SETSIZE - 1)};
}

// Takes this thread, and so the library's threads that start later, to `cpu`.
void pin_to(std::size_t cpu) {
  cpu_set_t set{};
  CPU_SET(cpu, &set);
  if (sched_setaffinity(0, sizeof set, &set) != 0) {
    throw UsageError(fmt::format("--cpus: CPU {} does not exist, or this process may not use it", cpu));
  }
}

bool has_one_cpu() {
  cpu_set_t set{};
  return sched_getaffinity(0, sizeof set, &set) == 0 && CPU_COUNT(&set) == 1;
}

// Returns how many idle connections then fit.
std::uint32_t raise_descriptor_limit(std::uint32_t connections) {
  constexpr rlim_t others = 64;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = std::clamp(connections + others, limit.rlim_cur, limit.rlim_max);
  if (setrlimit(RLIMIT_NOFILE, &limit) != 0) {
    throw_errno("raise the limit on open files");
  }
  return static_cast<std::uint32_t>(std::min<rlim_t>(connections, std::max(limit.rlim_cur, others) - others));
}

class BenchCommand final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.operand("TEST", "One of the tests below",
                      [this](const auto& text) { test_ = parse_test(text); });
    declare_plan(arguments);
    arguments.option("--cpus", "A,B", "Pin the client to CPU A, and the server to CPU B",
                     [this](const auto& text) { cpus_ = parse_cpus(text); });
    arguments.flag("--json", json_, "Print one JSON object a line");
    peer_.declare(arguments, "Be the server for one client, which decides the options",
                  "Be the client of such a server", "--to,--connect");
    peer_.declare_operands(arguments);
    arguments.option("--max-memory", "SIZE",
                     "With --listen: the most that a client may ask for (default: 256M)",
                     [this](const auto& text) { admission_.max_memory = parse_size(text, 1, 1ULL << 50U); });
    arguments.footer(help_footer());
  }

  void run(const ConnectionOptions& connection) override {
    complete_plan();
    if (cpus_ && !peer_.to) {
      pin_to(cpus_->server);  // A local peer inherits it.
    }
    if (peer_.listen) {
      admission_.max_idle_connections =
          raise_descriptor_limit(idle_connections_.value_or(admission_.max_idle_connections));
      serve(*peer_.listen, connection,
            [this](const SocketAddress& bound) { announce_listener(*peer_.listen, bound); });
      return;
    }
    if (const auto room = raise_descriptor_limit(plan_.idle_connections); room < plan_.idle_connections) {
      throw std::runtime_error(fmt::format(
          "the hard limit on open files leaves room for {} idle connections; raise `ulimit -Hn`", room));
    }
    if (peer_.to) {
      measure(*peer_.to, connection);
    } else {
      measure_with_local_peer(connection);
    }
  }

 private:
  void declare_plan(Arguments& arguments) {
    arguments.option("--size", "SIZE", "Bytes in a message; may be repeated (default: a sweep from 8 to 1M)",
                     [this](const auto& text) {
                       sizes_.push_back(static_cast<std::uint32_t>(parse_size(text, 1, Plan::max_size)));
                     });
    arguments.option("--seconds", "SECONDS", "How long to measure each size (default: 0.5)",
                     [this](const auto& text) { plan_.duration = parse_seconds(text); });
    arguments.option("--chain", "N", "Requests in each post of a throughput test (default: 1)",
                     [this](const auto& text) {
                       plan_.chain = static_cast<std::uint32_t>(parse_number(text, 1, Plan::max_chain));
                     });
    arguments.option("--memory", "KIND", "allocated by verbena (default), or ordinary and registered",
                     [this](const auto& text) {
                       plan_.memory = parse_choice<Memory>(
                           text, {{"allocated", Memory::allocated}, {"ordinary", Memory::ordinary}});
                     });
    arguments.option("--wait", "MODE",
                     "spin (default), sleep, or adaptive: both in turn (default on one CPU)",
                     [this](const auto& text) {
                       wait_ = parse_choice<WaitMode>(text, {{"spin", WaitMode::spin},
                                                             {"adaptive", WaitMode::spin_then_sleep},
                                                             {"sleep", WaitMode::sleep}});
                     });
    arguments.option("--idle-connections", "N",
                     "Put N more connections on the completion queue; with --listen, allow that many",
                     [this](const auto& text) {
                       idle_connections_ =
                           static_cast<std::uint32_t>(parse_number(text, 0, Plan::max_idle_connections));
                     });
    arguments.flag("--verify", verify_, "Fill each message with its own pattern, and check every byte");
    arguments.flag("--rewrite", rewrite_, "Have the sender write each message, and the receiver read it");
  }

  static std::string help_footer() {
    std::string text = "Tests:\n";
    for (const BenchTest& test : bench_tests()) {
      text += fmt::format("  {:<16}{}\n", test.name, test.summary);
    }
    return text +
           "\nExamples:\n"
           "  verbena bench send-lat --size 8            # with a peer process of its own\n"
           "  verbena bench write-bw --listen :7471      # on one host\n"
           "  verbena bench write-bw --to host:7471      # on another";
  }

  void refuse_unless_taken(Takes option, bool given, std::string_view name) const {
    if (given && !has(test_->takes, option)) {
      throw UsageError(fmt::format("{} does not take {}", test_->name, name));
    }
  }

  void complete_plan() {
    peer_.resolve();
    const bool other_size = std::ranges::any_of(sizes_, [](std::uint32_t size) { return size != 8; });
    refuse_unless_taken(Takes::size, other_size, "a --size other than 8");
    refuse_unless_taken(Takes::chain, plan_.chain != 1, "--chain");
    refuse_unless_taken(Takes::memory, plan_.memory != Memory::allocated, "--memory");
    refuse_unless_taken(Takes::rewrite, rewrite_, "--rewrite");
    refuse_unless_taken(Takes::idle_connections, idle_connections_.value_or(0) != 0, "--idle-connections");

    if (sizes_.empty()) {
      sizes_.assign(size_sweep.begin(),
                    has(test_->takes, Takes::size) ? size_sweep.end() : size_sweep.begin() + 1);
    }
    admission_.test = plan_.test = test_->name;
    plan_.idle_connections = idle_connections_.value_or(0);
    if (verify_ || rewrite_) {
      plan_.payload = verify_ ? Payload::verified : Payload::rewritten;
    }
    // Two spinning processes on one CPU would measure the scheduler's time slice.
    const bool share_cpu = !peer_.to && (cpus_ ? cpus_->client == cpus_->server : has_one_cpu());
    plan_.wait = wait_.value_or(share_cpu ? WaitMode::spin_then_sleep : WaitMode::spin);
  }

  void serve(const Address& address, const ConnectionOptions& connection,
             const LocalPeer::Announce& announce) const {
    const auto server = test_->listen(address, connection, admission_);
    announce(server->address());
    for (Plan served = server->serve(forever); !served.last;) {
      served = server->serve(bench_patience);
    }
  }

  void measure(const Address& address, const ConnectionOptions& connection) const {
    if (cpus_) {
      pin_to(cpus_->client);
    }
    Plan plan = plan_;
    for (std::size_t index = 0; index < sizes_.size(); ++index) {
      plan.size = sizes_[index];
      plan.last = index + 1 == sizes_.size();
      const Measurement measurement = test_->measure(address, connection, plan);
      if (json_) {
        print_line(to_json(plan, measurement));
        continue;
      }
      if (index == 0) {
        print_table_head(plan, measurement);
      }
      print_table_row(plan, measurement);
    }
  }

  void measure_with_local_peer(const ConnectionOptions& connection) {
    admission_.max_memory = UINT64_MAX;  // The only client is this very user.
    admission_.max_idle_connections = plan_.idle_connections;
    LocalPeer peer([&](const LocalPeer::Announce& announce) {
      serve(SocketAddress::loopback(AddressFamily::ipv4), connection, announce);
    });
    try {
      measure(peer.address(), connection);
    } catch (const UsageError&) {
      throw;
    } catch (const std::exception& error) {
      // When one side fails the other sees only a disconnect, so the cause may be the peer's to tell.
      const auto failure = peer.failure(std::chrono::milliseconds(200));
      throw std::runtime_error(error.what() + (failure ? " (the peer process: " + *failure + ")" : ""));
    }
    if (const auto failure = peer.failure(bench_patience)) {
      throw std::runtime_error("the peer process failed: " + *failure);
    }
  }

  const BenchTest* test_ = nullptr;
  Plan plan_;
  Admission admission_;
  std::vector<std::uint32_t> sizes_;
  std::optional<std::uint32_t> idle_connections_;
  std::optional<WaitMode> wait_;
  std::optional<Cpus> cpus_;
  Peer peer_;
  bool verify_ = false;
  bool rewrite_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_bench_command() { return std::make_unique<BenchCommand>(); }

}  // namespace verbena::cli
