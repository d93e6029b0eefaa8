#include <array>
#include <csignal>
#include <exception>

#include "command.hpp"
#include "console.hpp"

namespace verbena::cli {
namespace {

constexpr std::array subcommand_table{
    Subcommand{"info", "Show the devices, their limits, and which transports work", make_info_command},
    Subcommand{"run", "Run a program that uses libibverbs or librdmacm, with no adapter", make_run_command},
    Subcommand{"ps", "Show the queue pairs of running programs, and on what they are stuck", make_ps_command},
    Subcommand{"inject", "Give a running program a fault, or end its faults", make_inject_command},
    Subcommand{"copy", "Send one file, or receive one", make_copy_command},
    Subcommand{"cat", "Join stdin and stdout to a socket, like netcat", make_cat_command},
    Subcommand{"ping", "Check a connection, with the exchange of rping", make_ping_command},
    Subcommand{"bench", "Measure latency and throughput", make_bench_command},
};

}  // namespace
}  // namespace verbena::cli

int main(int argc, char** argv) {
  using namespace verbena::cli;

  // A write past the limit on file size then fails with an error, which the peer can be told. Unlike SIG_IGN,
  // a handler does not pass to the program of `verbena run`.
  if (std::signal(SIGXFSZ, [](int /*signal*/) {}) == SIG_IGN) {
    std::signal(SIGXFSZ, SIG_IGN);
  }
  try {
    run_command_line(subcommand_table, argc, argv);
    return 0;
  } catch (const UsageError& error) {
    print_error(error.what());
    return 2;
  } catch (const std::exception& error) {
    print_error(error.what());
    return 1;
  }
}
