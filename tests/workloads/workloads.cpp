// Runs each workload again and again while one of its two processes has a fault, and compares their accounts.

#include <unistd.h>

#include <chrono>
#include <map>
#include <sstream>
#include <string>
#include <tuple>
#include <vector>

#include "faults/holdings.hpp"
#include "verbena/base/error.hpp"
#include "workloads/workload.hpp"

namespace verbena::test {
namespace {

const std::map<std::string, const Workload*>& workloads() {
  static const std::map<std::string, const Workload*> all{
      {"endpoints", &endpoint_workload}, {"messages", &message_workload}, {"active", &active_workload},
      {"asio", &asio_workload},          {"sockets", &socket_workload},   {"rpc", &rpc_workload}};
  return all;
}

/// An end that had no connection has an empty line.
std::string to_line(const std::optional<Account>& account) {
  std::ostringstream line;
  if (account) {
    line << account->attempted << ' ' << account->accepted << ' ' << account->confirmed << ' '
         << account->received << ' ' << account->has_all << ' ' << account->has_failed;
  }
  return line.str();
}

std::optional<Account> account_from(const std::string& line) {
  Account account;
  std::istringstream(line) >> account.attempted >> account.accepted >> account.confirmed >>
      account.received >> account.has_all >> account.has_failed;
  return line.empty() ? std::nullopt : std::optional(account);
}

/// Gives an account for each line of the parent's. What the first good connection leaves behind may stay.
void play_rounds(const std::string& workload,
                 const std::function<std::optional<Account>(const std::string& line)>& play) {
  std::optional<Holdings> baseline;
  for (std::string line = hear_parent(); !line.empty(); line = hear_parent()) {
    const std::optional<Account> account = play(line);
    if (!baseline && account && account->received >= echoed_steps && !account->has_failed) {
      // The domain that all sockets share keeps an empty arena for each set of rights, and not every
      // connection needs both sets.
      baseline.emplace(workload == "sockets" ? 1 : 0);
    }
    tell_parent(to_line(account));
  }
  if (baseline) {
    EXPECT_TRUE(baseline->are_restored());
  }
}

/// Nothing, if setting up fails before its time is up.
std::optional<Account> unless_refused(const std::function<std::optional<Account>()>& play) {
  const Deadline end = Clock::now() + patience;
  try {
    return play();
  } catch (const Error& error) {
    EXPECT_LT(Clock::now(), end) << error.what();
    return std::nullopt;
  }
}

VERBENA_PEER(workload_server) {
  play_rounds(arguments.at(1), [&](const std::string& /*line*/) {
    bool is_open = false;
    const Stage stage{.open =
                          [&](std::uint16_t port) {
                            is_open = true;
                            tell_parent(std::to_string(port));
                          },
                      .is_over = [] { return is_readable(STDIN_FILENO, 1ms); }};
    const std::optional<Account> account = unless_refused(
        [&] { return workloads().at(arguments.at(1))->serve(Target::parse(arguments.at(0)), stage); });
    if (!is_open) {
      tell_parent("");
    }
    hear_parent();
    return account;
  });
}

VERBENA_PEER(workload_client) {
  play_rounds(arguments.at(1), [&](const std::string& port) {
    return unless_refused([&] {
      return workloads()
          .at(arguments.at(1))
          ->use(Target::parse(arguments.at(0)), static_cast<std::uint16_t>(std::stoul(port)));
    });
  });
}

struct Condition {
  /// What it does to connections.
  enum class Effect : std::uint8_t { none, ends_some, may_refuse_some, ends_all };

  std::string name;
  std::string fault;
  Effect effect;
  bool shuffles = false;
};

std::ostream& operator<<(std::ostream& out, const Condition& condition) { return out << condition.fault; }

std::string failing_set_up() {
  std::string faults;
  for (const char* call :
       {"ibv_alloc_pd", "ibv_create_cq", "ibv_create_comp_channel", "rdma_create_qp", "rdma_bind_addr",
        "rdma_listen", "rdma_resolve_addr", "rdma_connect", "rdma_accept"}) {
    faults += std::string(faults.empty() ? "" : "+") + "fail,chance=8%,call=" + call;
  }
  return faults;
}

/// All but `drop`, which reaches no reliable connection. Each end posts at least 20 requests in a round.
std::vector<Condition> conditions() {
  using enum Condition::Effect;
  std::vector<Condition> all{
      {"shuffle", "", none, true},
      {"delay", "delay,time=50us,jitter=200us", none},
      {"short_partition", "partition,every=53,for=5ms", none},
      {"address_change", "address-change,every=53", none},
      {"port_down", "port-down,every=53,for=5ms", may_refuse_some},
      {"long_partition", "partition,nth=50,for=700ms", may_refuse_some},
      {"error", "error,chance=1%", ends_some},
      {"delivered", "error,delivered,chance=1%", ends_some},
      {"refusal_in_shuffle", "error,chance=1%,status=remote_access_error", ends_some, true},
      {"disconnect", "disconnect,chance=1%", ends_some},
      {"failing_set_up", failing_set_up(), ends_some},
      {"failing_registration", "fail,call=ibv_reg_mr,chance=5%", ends_some},
      {"fatal", "fatal,chance=1%", ends_all},
      {"remove", "remove,chance=1%", ends_all},
  };
  if (under_sanitizer() && !environment_variable("VERBENA_TEST_ROUNDS")) {
    std::erase_if(all, [](const Condition& each) {
      return each.name != "refusal_in_shuffle" && each.name != "remove";
    });
  }
  return all;
}

enum class Victim : std::uint8_t { client, server };

class Workloads : public ::testing::TestWithParam<std::tuple<std::string, Condition, Victim, Target>> {
 protected:
  static const Condition& condition() { return std::get<Condition>(GetParam()); }
  static const Target& target() { return std::get<Target>(GetParam()); }

  [[nodiscard]] ChildProcess start(const std::string& peer, Victim role) const {
    const bool is_victim = role == std::get<Victim>(GetParam());
    return ChildProcess::peer(
        peer, {target().to_string(), std::get<std::string>(GetParam())},
        {.environment = {"VERBENA_FAULTS=" + (is_victim ? condition().fault : ""),
                         condition().shuffles ? "VERBENA_SHUFFLE=1" : "VERBENA_SHUFFLE=0",
                         "VERBENA_SEED=" + std::to_string(seed_)},
         .captures_errors = true});
  }

  static void expect_no_silent_loss(const Account& sender, const Account& receiver) {
    EXPECT_LE(receiver.received, sender.attempted);
    EXPECT_GE(receiver.received, sender.confirmed) << "what was confirmed has not arrived";
    EXPECT_TRUE(!receiver.has_all || receiver.received >= sender.accepted) << "a loss looks like the end";
  }

  /// Returns whether all went well.
  bool play_round() {
    server.write_line("listen");
    const std::string port = server.read_line(2 * patience);
    std::optional<Account> used;
    if (!port.empty()) {
      client.write_line(port);
      used = account_from(client.read_line(2 * patience));
    }
    server.write_line("over");
    const std::optional<Account> served = account_from(server.read_line(2 * patience));
    if (!used || !served) {
      return false;
    }
    SCOPED_TRACE("client: " + to_line(used) + ", server: " + to_line(served));
    expect_no_silent_loss(*used, *served);
    expect_no_silent_loss(*served, *used);
    if (used->has_failed || served->has_failed) {
      return false;
    }
    EXPECT_EQ(served->received, all_steps) << "neither end has seen a failure";
    return true;
  }

 private:
  const std::uint64_t seed_ = random_seed();

 protected:
  ChildProcess server = start("workload_server", Victim::server);
  ChildProcess client = start("workload_client", Victim::client);
};

INSTANTIATE_TEST_SUITE_P(, Workloads,
                         ::testing::Combine(::testing::Values<std::string>("endpoints", "messages", "active",
                                                                           "asio", "sockets", "rpc"),
                                            ::testing::ValuesIn(conditions()),
                                            ::testing::Values(Victim::client, Victim::server),
                                            ::testing::ValuesIn(targets())),
                         [](const auto& instance) {
                           return std::get<std::string>(instance.param) + "_with_" +
                                  std::get<Condition>(instance.param).name +
                                  (std::get<Victim>(instance.param) == Victim::client ? "_at_client_"
                                                                                      : "_at_server_") +
                                  std::get<Target>(instance.param).name;
                         });

TEST_P(Workloads, NothingHangsLeaksOrIsLostUnreported) {
  if (!target().is_software()) {
    GTEST_SKIP() << "faults reach only the software device";
  }
  using enum Condition::Effect;
  const std::size_t fewest_rounds = std::stoul(environment_variable("VERBENA_TEST_ROUNDS").value_or("4"));
  const Condition::Effect effect = condition().effect;
  std::string marks;
  // A connection must work again after a fault that passes.
  const auto is_as_expected = [&] {
    return effect == none              ? marks.find('X') == std::string::npos
           : effect == may_refuse_some ? marks.ends_with('.')
           : effect == ends_some       ? marks.find("X.") != std::string::npos
                                       : marks.ends_with("XX");
  };
  constexpr std::size_t most_rounds = 1000;  // No chance is so bad as to need these.
  while (!HasFailure() && (marks.size() < fewest_rounds ||
                           (effect != none && !is_as_expected() && marks.size() < most_rounds))) {
    marks += play_round() ? '.' : 'X';
  }
  EXPECT_TRUE(is_as_expected()) << marks;

  const Outcome used = client.finish(2 * patience);
  const Outcome served = server.finish(2 * patience);
  const std::string errors = "client:\n" + used.errors + "server:\n" + served.errors;
  EXPECT_TRUE(used.status == 0 && served.status == 0 && !HasFailure()) << marks << '\n' << errors;
  EXPECT_EQ(errors.find("is injected") != std::string::npos, !condition().fault.empty()) << errors;
}

}  // namespace
}  // namespace verbena::test
