#pragma once

#include <cstddef>
#include <span>

#include "base/copy.hpp"
#include "verbena/messages/message.hpp"

namespace verbena::messages {

/// The pieces of a message that is being sent.
class Gather {
 public:
  explicit Gather(std::span<const MessagePiece> pieces) noexcept : pieces_(pieces) {
    for (const MessagePiece& piece : pieces) {
      size_ += piece.bytes().size();
    }
  }

  [[nodiscard]] std::span<const MessagePiece> pieces() const noexcept { return pieces_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

 private:
  std::span<const MessagePiece> pieces_;
  std::size_t size_ = 0;
};

// A body is a Gather or, so that the usual message pays for no loop, plain bytes.

[[gnu::always_inline]] inline void copy_body(std::byte* target, std::span<const std::byte> body) noexcept {
  base::copy_bytes(target, body.data(), body.size());
}

inline void copy_body(std::byte* target, const Gather& body) noexcept {
  for (const MessagePiece& piece : body.pieces()) {
    copy_body(target, piece.bytes());
    target += piece.bytes().size();
  }
}

}  // namespace verbena::messages
