#include "command.hpp"

#include <csignal>

#include "console.hpp"
#include "copy/transfer.hpp"
#include "peer.hpp"
#include "text.hpp"

namespace verbena::cli {
namespace {

class CopyCommand final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.operand("FILE", "What to send, or the file or folder to receive into; - is stdin or stdout",
                      [this](const auto& text) { file_ = text; });
    peer_.declare(arguments, "Receive one file", "Send FILE to that listener");
    peer_.declare_operands(arguments);
    arguments.option("--timeout", "TIME", "Give up when the peer is silent for this long (default: 120)",
                     [this](const auto& text) { timeout_ = parse_seconds(text); });
    arguments.footer(
        "Example:\n"
        "  verbena copy --listen :7471 copy.iso      # on one host\n"
        "  verbena copy --to host:7471 original.iso  # on another");
  }

  void run(const ConnectionOptions& connection) override {
    peer_.resolve();
    if (!peer_.listen && !peer_.to) {
      throw UsageError("give --listen ADDRESS to receive, or --to ADDRESS to send");
    }
    if (peer_.to) {
      print_line(send_file(copy::InputFile(file_), {*peer_.to, connection, timeout_}));
      return;
    }
    std::signal(SIGPIPE, SIG_IGN);  // A closed pipe is then an error, which the sender can be told.
    copy::OutputFile file(file_);
    const std::string summary = receive_file(file, {*peer_.listen, connection, timeout_});
    if (!file.is_in_place()) {  // Otherwise stdout may be that very file.
      print_line(summary);
    }
  }

 private:
  std::string file_;
  Peer peer_;
  std::chrono::milliseconds timeout_ = std::chrono::seconds(120);
};

}  // namespace

std::unique_ptr<Command> make_copy_command() { return std::make_unique<CopyCommand>(); }

}  // namespace verbena::cli
