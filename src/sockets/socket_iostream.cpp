#include "verbena/sockets/socket_iostream.hpp"

#include <array>

#include "base/errors.hpp"

namespace verbena {
namespace {

/// It reports failure by throwing, which is how a stream tells it from the end of the input.
class SocketBuffer final : public std::streambuf {
 public:
  SocketBuffer(Socket& socket, Timeout timeout) noexcept : socket_(&socket), timeout_(timeout) {
    setp(output_.begin(), output_.end());
  }
  SocketBuffer(const SocketBuffer&) = delete;
  SocketBuffer& operator=(const SocketBuffer&) = delete;
  ~SocketBuffer() override { static_cast<void>(send()); }

 private:
  static constexpr std::size_t buffer_size = 16 << 10;

  int_type underflow() override {
    sync();  // The peer may be waiting for this before it answers.
    const IoResult got = socket_->read(std::as_writable_bytes(std::span(input_)), timeout_);
    if (got.is_end_of_stream()) {
      return traits_type::eof();
    }
    check(got && got.count() == 0 ? Errc::timed_out : got.code(), "read from a socket");
    setg(input_.begin(), input_.begin(), input_.begin() + got.count());
    return traits_type::to_int_type(input_.front());
  }

  int_type overflow(int_type next) override {
    sync();
    return traits_type::eq_int_type(next, traits_type::eof()) ? traits_type::not_eof(next)
                                                              : sputc(traits_type::to_char_type(next));
  }

  int sync() override {
    check(send().code(), "write to a socket");
    return 0;
  }

  std::streamsize showmanyc() override { return static_cast<std::streamsize>(socket_->available()); }

  /// Keeps what could not be sent, for a later try.
  IoResult send() noexcept {
    if (pbase() == pptr()) {
      return {};
    }
    const IoResult sent = socket_->write_all(std::string_view(pbase(), pptr()), timeout_);
    const auto left = static_cast<int>(pptr() - pbase()) - static_cast<int>(sent.count());
    setp(left == 0 ? output_.begin() : pbase() + sent.count(), output_.end());
    pbump(left);
    return sent;
  }

  void check(Errc code, std::string_view operation) const {
    if (code != Errc::none) {
      const std::optional<Error> detail = socket_->error();
      throw detail && detail->code() == code ? base::restate(*detail, operation) : Error(code, operation);
    }
  }

  Socket* socket_;
  Timeout timeout_;
  std::array<char, buffer_size> input_{};
  std::array<char, buffer_size> output_{};
};

}  // namespace

SocketIostream::SocketIostream(Socket& socket, Timeout timeout)
    : std::iostream(nullptr), buffer_(std::make_unique<SocketBuffer>(socket, timeout)) {
  rdbuf(buffer_.get());
}

SocketIostream::~SocketIostream() = default;

}  // namespace verbena
