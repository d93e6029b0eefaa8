// `verbena ps`: the queue pairs of this user's processes, and on what they are stuck.

#include "command.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <climits>
#include <optional>
#include <thread>
#include <utility>

#include "console.hpp"
#include "json.hpp"
#include "ps/listing.hpp"
#include "run/job.hpp"
#include "text.hpp"

namespace verbena::cli {
namespace {

class PsCommand final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.optional_operand(
        "PID", "Show only this process, with its completion queues, regions and listeners",
        [this](const std::string& text) { only_ = static_cast<pid_t>(parse_number(text, 1, INT_MAX)); });
    arguments.flag("--watch", watches_, "Look again every second, and show rates");
    arguments.flag("--json", as_json_, "Print one JSON object for each look");
    arguments.footer("Example:\n  verbena ps --watch");
  }
  [[nodiscard]] bool connects() const noexcept override { return false; }

  void run(const ConnectionOptions& /*connection*/) override {
    allow_most_descriptors();
    CensusTaker taker;
    Census earlier = taker.take();
    // Only a second look tells what is stuck from what is under way.
    for (std::chrono::milliseconds pause(200);; pause = std::chrono::seconds(1)) {
      std::this_thread::sleep_for(pause);
      Census later = taker.take();
      show(Survey::of(earlier, later, only_));
      if (!watches_) {
        return;
      }
      earlier = std::move(later);
    }
  }

 private:
  void show(const Survey& survey) const {
    if (only_ && survey.processes.empty()) {
      throw std::runtime_error(
          fmt::format("{} is no process of this user with a queue pair or a listener on the software device, "
                      "in this network namespace",
                      *only_));
    }
    if (as_json_) {
      print_line(to_json(survey));
    } else if (watches_) {
      constexpr const char* clear_screen = "\x1b[H\x1b[J";
      print_line((::isatty(STDOUT_FILENO) != 0 ? clear_screen : "\n") + to_listing(survey, true));
    } else {
      print_line(to_listing(survey, false));
    }
  }

  std::optional<pid_t> only_;
  bool watches_ = false;
  bool as_json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_ps_command() { return std::make_unique<PsCommand>(); }

}  // namespace verbena::cli
