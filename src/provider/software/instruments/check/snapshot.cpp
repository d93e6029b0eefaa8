#include "provider/software/instruments/check/snapshot.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <numeric>

#include "provider/software/iwarp/crc.hpp"
#include "provider/software/memory/shadow.hpp"

namespace verbena::software::check {
namespace {

/// Shows `visit` the source, piece by piece. Returns false if some of it has gone.
template <typename Visit>
bool read_source(const Engine& engine, const Request& request, Visit visit) {
  const auto read = [&](std::span<const std::byte> piece, const Registration& source) {
    if (source.is_plain()) {
      visit(piece);
      return true;
    }
    std::array<std::byte, 8192> buffer;
    while (!piece.empty()) {
      const std::span part = std::span(buffer).first(std::min(piece.size(), buffer.size()));
      if (!source.copy_out(part.data(), piece.first(part.size()))) {
        return false;
      }
      shadow::define(part);  // A program may well send padding.
      visit(part);
      piece = piece.subspan(part.size());
    }
    return true;
  };
  return engine.for_each_source(request, 0, request.length, read);
}

std::optional<std::uint32_t> checksum_of(const Engine& engine, const Request& request) {
  iwarp::Crc sum;
  const bool is_whole =
      read_source(engine, request, [&](std::span<const std::byte> piece) { sum.add(piece); });
  return is_whole ? std::optional(sum.value()) : std::nullopt;
}

}  // namespace

void Snapshot::take(const Engine& engine, const Request& request, std::size_t& budget) {
  if (request.length > budget) {
    checksum_ = checksum_of(engine, request);
    return;
  }
  copy_.reserve(request.length);
  const auto append = [&](std::span<const std::byte> piece) {
    copy_.insert(copy_.end(), piece.begin(), piece.end());
  };
  if (!read_source(engine, request, append)) {
    copy_.clear();
  }
  budget -= copy_.size();
}

std::optional<Snapshot::Change> Snapshot::compare(const Engine& engine, const Request& request) const {
  if (checksum_) {
    const std::optional<std::uint32_t> now = checksum_of(engine, request);
    return now && now != checksum_ ? std::optional(Change{0}) : std::nullopt;
  }
  std::uint32_t changed = 0;
  const std::byte* before = copy_.data();
  const auto count = [&](std::span<const std::byte> piece) {
    if (std::memcmp(before, piece.data(), piece.size()) != 0) {
      changed =
          std::inner_product(piece.begin(), piece.end(), before, changed, std::plus(), std::not_equal_to());
    }
    before += piece.size();
  };
  return !copy_.empty() && read_source(engine, request, count) && changed != 0
             ? std::optional(Change{changed})
             : std::nullopt;
}

void Snapshot::drop(std::size_t& budget) noexcept {
  constexpr std::size_t most_kept_for_reuse = 1024;
  budget += copy_.size();
  copy_.clear();
  if (copy_.capacity() > most_kept_for_reuse) {
    copy_ = std::vector<std::byte>();
  }
  checksum_.reset();
}

}  // namespace verbena::software::check
