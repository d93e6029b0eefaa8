#include "command.hpp"

#include <csignal>
#include <optional>

#include "console.hpp"
#include "copy/transfer.hpp"
#include "text.hpp"

namespace verbena::cli {
namespace {

class CopyCommand final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.operand("FILE", "What to send, or where to put what is received; - is stdin or stdout",
                      [this](const auto& text) { file_ = text; });
    arguments.option("--listen", "ADDRESS", "Receive one file", [this](const auto& text) { listen_ = text; });
    arguments.option("--to", "ADDRESS", "Send FILE to that listener",
                     [this](const auto& text) { to_ = text; });
    arguments.option("--timeout", "SECONDS", "Give up when the peer is silent for this long (default: 120)",
                     [this](const auto& text) { timeout_ = parse_seconds(text); });
    arguments.footer(
        "Example:\n"
        "  verbena copy --listen :7471 copy.iso      # on one host\n"
        "  verbena copy --to host:7471 original.iso  # on another");
  }

  void run(const ConnectionOptions& connection) override {
    if (listen_.has_value() == to_.has_value()) {
      throw UsageError("give --listen ADDRESS to receive, or --to ADDRESS to send");
    }
    if (to_) {
      print_line(send_file(copy::InputFile(file_), {*to_, connection, timeout_}));
      return;
    }
    std::signal(SIGPIPE, SIG_IGN);  // A closed pipe is then an error, which the sender can be told.
    copy::OutputFile file(file_);
    const std::string summary = receive_file(file, {*listen_, connection, timeout_});
    if (!file.is_in_place()) {  // Otherwise stdout may be that very file.
      print_line(summary);
    }
  }

 private:
  std::string file_;
  std::optional<Address> listen_;
  std::optional<Address> to_;
  std::chrono::milliseconds timeout_ = std::chrono::seconds(120);
};

}  // namespace

std::unique_ptr<Command> make_copy_command() { return std::make_unique<CopyCommand>(); }

}  // namespace verbena::cli
