#pragma once

#include <istream>
#include <memory>

#include "verbena/sockets/socket.hpp"

namespace verbena {

/// A `std::iostream` over a blocking Socket, which must outlive it and stay where it is. Not thread-safe.
///
/// Output is sent when it is flushed, before input is awaited, and by the destructor. The end of the stream
/// sets `eofbit`. A timeout or a broken connection sets `badbit`, and throws its Error if `exceptions()`
/// asks.
class VERBENA_API SocketIostream : public std::iostream {
 public:
  /// `timeout` applies to each read and write of the socket.
  explicit SocketIostream(Socket& socket, Timeout timeout = forever);
  SocketIostream(const SocketIostream&) = delete;
  SocketIostream& operator=(const SocketIostream&) = delete;
  ~SocketIostream() override;

 private:
  std::unique_ptr<std::streambuf> buffer_;
};

}  // namespace verbena
