#include "record/pcapng.hpp"

#include <cstdint>
#include <utility>

#include "record/fields.hpp"

namespace verbena::cli {
namespace {

enum class BlockType : std::uint32_t { interface = 1, packet = 6, section = 0x0a0d0d0a };

std::string pcapng_block(BlockType type, const Fields& body) {
  const std::size_t padding = -body.size() % 4;
  const std::size_t size = 12 + body.size() + padding;
  return Fields()
      .u32(static_cast<std::uint32_t>(type))
      .u32(size)
      .add(body.bytes())
      .zeros(padding)
      .u32(size)
      .take();
}

}  // namespace

Pcapng::Pcapng(std::string path) : output_(std::move(path)) {
  constexpr std::uint32_t byte_order_mark = 0x1a2b3c4d;
  constexpr std::uint64_t unknown_length = UINT64_MAX;
  constexpr unsigned ethernet = 1;
  constexpr unsigned resolution_option = 9;
  constexpr unsigned nanoseconds = 9;
  output_.append(
      pcapng_block(BlockType::section, Fields().u32(byte_order_mark).u16(1).u16(0).u64(unknown_length)));
  output_.append(pcapng_block(
      BlockType::interface,
      Fields().u16(ethernet).zeros(6).u16(resolution_option).u16(1).u8(nanoseconds).zeros(3).u32(0)));
  output_.flush();
}

void Pcapng::add(std::chrono::system_clock::time_point time, const roce::Frame& frame) {
  const auto stamp = static_cast<std::uint64_t>(std::chrono::nanoseconds(time.time_since_epoch()).count());
  output_.append(pcapng_block(
      BlockType::packet, Fields().u32(0).u64(stamp).u32(frame.kept.size()).u32(frame.size).add(frame.kept)));
}

}  // namespace verbena::cli
