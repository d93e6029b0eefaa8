// `verbena inject`: gives a running process a fault, or ends its faults.

#include <fmt/format.h>
#include <poll.h>

#include <climits>
#include <optional>
#include <random>

#include "command.hpp"
#include "ps/doors.hpp"
#include "run/fault_options.hpp"
#include "settings/clause.hpp"
#include "settings/faults.hpp"
#include "supervision/order.hpp"
#include "text.hpp"

namespace verbena::cli {
namespace {

class InjectCommand final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.operand(
        "PID", "A process of this user's on the software device, as `verbena ps` shows it",
        [this](const std::string& text) { process_ = static_cast<pid_t>(parse_number(text, 1, INT_MAX)); });
    arguments.operand("FAULT", "As for `verbena run --fault`, or `clear` to end all its faults",
                      [this](const std::string& text) { take_fault(text); });
    arguments.option("--seed", "N", "Repeat the random choices of the injection that printed this seed",
                     [this](const std::string& text) { seed_ = settings::parse_seed(text); });
    arguments.footer(fmt::format(
        "The kinds of fault are {}. Example:\n  verbena inject 4711 port-down,for=3s", kinds_of_fault));
  }
  [[nodiscard]] bool connects() const noexcept override { return false; }

  void run(const ConnectionOptions& /*connection*/) override {
    const std::optional<ProcessState> state = state_of(process_);
    if (!state || state->is_stopped) {
      throw std::runtime_error(
          state ? fmt::format("process {} is stopped, and so cannot take a fault", process_)
                : fmt::format("there is no process {}", process_));
    }
    order_.identity = std::random_device()();
    order_.seed = is_random_ ? announce_seed(seed_) : 0;
    // A program that uses both the C++ API and libibverbs has two sets of devices, so each door is told.
    bool is_done = false;
    std::string refusal;
    for (const std::string& door : list_doors(process_)) {
      std::string answer = ask(door);
      is_done |= answer == supervision::order_taken;
      answer.erase(0, answer.starts_with(supervision::order_taken) ? supervision::order_taken.size() : 0);
      refusal = answer.empty() ? refusal : answer;
    }
    if (!is_done && refusal.empty()) {
      throw std::runtime_error(
          fmt::format("{} is no process of this user with a queue pair or a listener on the software device, "
                      "in this network namespace; `verbena ps` lists those",
                      process_));
    }
    if (!is_done) {
      throw std::runtime_error(fmt::format("process {} has not taken the fault: {}", process_, refusal));
    }
  }

 private:
  void take_fault(const std::string& text) {
    if (const settings::Clause clause("fault", text); clause.kind() == "clear" && clause.pairs().empty()) {
      return;
    }
    if (text.size() > supervision::Order::longest_fault) {
      throw std::runtime_error(fmt::format("it is longer than {} bytes", supervision::Order::longest_fault));
    }
    is_random_ = settings::parse_fault(text).is_random();
    order_.fault = text;
  }

  /// Empty if the door is not of that process.
  [[nodiscard]] std::string ask(const std::string& door) const {
    constexpr int patience_in_milliseconds = 30'000;
    DoorCall call(door, order_.to_words(), process_);
    for (pollfd answer{.fd = call.socket(), .events = POLLIN, .revents = 0}; !call.is_over(); call.read()) {
      if (::poll(&answer, 1, patience_in_milliseconds) == 0) {
        throw std::runtime_error(
            fmt::format("process {} does not answer, but may yet take the fault", process_));
      }
    }
    return call.process() != 0 && call.answer().empty() ? "it hung up, and may be of another release"
                                                        : call.answer();
  }

  pid_t process_ = 0;
  supervision::Order order_;
  std::optional<std::uint64_t> seed_;
  bool is_random_ = false;
};

}  // namespace

std::unique_ptr<Command> make_inject_command() { return std::make_unique<InjectCommand>(); }

}  // namespace verbena::cli
