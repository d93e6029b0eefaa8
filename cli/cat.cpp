#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <exception>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "command.hpp"
#include "console.hpp"
#include "peer.hpp"
#include "sockets.hpp"

namespace verbena::cli {
namespace {

/// Copies stdin to a socket and the socket to stdout, each on a thread of its own.
class Relay {
 public:
  explicit Relay(Socket socket) : socket_(std::move(socket)) {
    socket_.set_option(socket_option::linger, std::chrono::milliseconds::max());  // As a pipe would wait.
  }

  /// Throws the first failure of either direction.
  void run() {
    std::jthread sender([this] { guard(&Relay::send_input); });
    guard(&Relay::receive_output);
    sender.join();
    if (failure_) {
      reset();
      std::rethrow_exception(failure_);
    }
    check_socket(socket_, socket_.close(), "deliver the last of the input");
  }

 private:
  static constexpr std::size_t piece_size = 128 << 10;
  /// How often a silent stdin is left, to see whether the connection still stands.
  static constexpr int check_interval_ms = 100;

  void guard(void (Relay::*direction)()) noexcept {
    try {
      (this->*direction)();
    } catch (const Error&) {
      remember_failure();  // What the peer sent before is still worth writing out.
    } catch (...) {
      remember_failure();
      reset();
    }
  }

  void remember_failure() {
    const std::scoped_lock lock(mutex_);
    failure_ = failure_ ? failure_ : std::current_exception();
  }

  /// So that the peer cannot take what it has got for the whole.
  void reset() {
    const std::scoped_lock lock(mutex_);
    if (socket_.is_open()) {
      socket_.set_option(socket_option::linger, {});
      static_cast<void>(socket_.close());
    }
  }

  void send_input() {
    std::vector<std::byte> piece(piece_size);
    while (true) {
      ssize_t count = 0;
      if (pollfd input{.fd = STDIN_FILENO, .events = POLLIN, .revents = 0};
          ::poll(&input, 1, check_interval_ms) > 0) {
        count = ::read(STDIN_FILENO, piece.data(), piece.size());
        if (count == 0) {
          socket_.shutdown(Shutdown::write);
          return;
        }
        if (count < 0 && errno != EINTR && errno != EAGAIN) {
          throw_errno("read", "stdin");
        }
      }
      const std::span<const std::byte> bytes(piece.data(),
                                             static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
      check_socket(socket_, socket_.write_all(bytes), "send the rest of the input");
    }
  }

  void receive_output() {
    std::vector<std::byte> piece(piece_size);
    for (IoResult got; !(got = socket_.read(piece)).is_end_of_stream();) {
      check_socket(socket_, got, "receive");
      write_output(std::span(piece).first(got.count()));
    }
    // Whoever reads the pipe sees its end now, though the other direction goes on.
    if (::close(STDOUT_FILENO) != 0) {
      throw_errno("write to", "stdout");
    }
  }

  static void write_output(std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      if (const ssize_t count = ::write(STDOUT_FILENO, bytes.data(), bytes.size()); count >= 0) {
        bytes = bytes.subspan(static_cast<std::size_t>(count));
      } else if (errno == EAGAIN) {
        pollfd output{.fd = STDOUT_FILENO, .events = POLLOUT, .revents = 0};
        ::poll(&output, 1, -1);
      } else if (errno != EINTR) {
        throw_errno("write to", "stdout");
      }
    }
  }

  Socket socket_;
  std::mutex mutex_;
  std::exception_ptr failure_;
};

class CatCommand final : public Command {
 public:
  void declare(Arguments& arguments) override {
    peer_.declare(arguments, "Wait for one connection", "Connect to that listener");
    peer_.declare_operands(arguments);
    arguments.footer(
        "Example:\n"
        "  verbena cat --listen :7471 </dev/null | tar x  # on one host\n"
        "  tar c dir | verbena cat host:7471              # on another");
  }

  void run(const ConnectionOptions& connection) override {
    peer_.resolve();
    if (!peer_.listen && !peer_.to) {
      throw UsageError("give either --listen ADDRESS, or an ADDRESS to connect to");
    }
    std::signal(SIGPIPE, SIG_IGN);  // A closed pipe is then an error with a message.
    Relay(peer_.to ? connect_socket(*peer_.to, connection) : accept_one(connection)).run();
  }

 private:
  [[nodiscard]] Socket accept_one(const ConnectionOptions& connection) const {
    ServerSocket server = listen_for_sockets(peer_.listen.value(), connection);
    announce_listener(peer_.listen.value(), server.local_address());
    return server.accept();
  }

  Peer peer_;
};

}  // namespace

std::unique_ptr<Command> make_cat_command() { return std::make_unique<CatCommand>(); }

}  // namespace verbena::cli
