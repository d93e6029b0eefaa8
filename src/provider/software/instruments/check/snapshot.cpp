#include "provider/software/instruments/check/snapshot.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <numeric>
#include <optional>

#include "base/copy.hpp"
#include "provider/software/iwarp/crc.hpp"
#include "provider/software/memory/shadow.hpp"

namespace verbena::software::check {
namespace {

template <typename Visit>
[[gnu::noinline]] bool read_through_buffer(std::span<const std::byte> piece, const Registration& source,
                                           Visit& visit) {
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
}

/// Shows `visit` the request's memory, piece by piece. Returns false if some of it has gone.
template <typename Visit>
bool read_source(const Engine& engine, const Request& request, Visit visit) {
  const auto read = [&](std::span<const std::byte> piece, const Registration& source) {
    return source.is_plain() ? (visit(piece), true) : read_through_buffer(piece, source, visit);
  };
  return engine.keys().for_each_piece(request.elements(), 0, request.length, Access::none, read);
}

[[gnu::noinline]] std::optional<std::uint32_t> checksum_of(const Engine& engine, const Request& request) {
  iwarp::Crc sum;
  const bool is_whole =
      read_source(engine, request, [&](std::span<const std::byte> piece) { sum.add(piece); });
  return is_whole ? std::optional(sum.value()) : std::nullopt;
}

}  // namespace

std::vector<std::byte> CopyPool::take(std::size_t size) {
  while (!spare_.empty()) {
    std::vector<std::byte> copy = std::move(spare_.back());
    spare_.pop_back();
    if (copy.size() >= size && copy.size() / 2 <= size) {
      return copy;
    }
    room_ += copy.size();
  }
  if (size > room_) {
    return {};
  }
  room_ -= size;
  return std::vector<std::byte>(size);
}

void Snapshot::take(const Engine& engine, const Request& request, CopyPool& pool) {
  const bool is_long = request.length > short_copy_.size();
  if (is_long) {
    long_copy_ = pool.take(request.length);
  }
  if (is_long && long_copy_.empty()) {
    const std::optional<std::uint32_t> sum = checksum_of(engine, request);
    checksum_ = sum.value_or(0);
    form_ = sum ? Form::checksum : Form::none;
    return;
  }
  std::byte* next = long_copy_.empty() ? short_copy_.data() : long_copy_.data();
  const auto append = [&](std::span<const std::byte> piece) {
    if (!base::copy_if_small(next, piece.data(), piece.size())) {
      std::memcpy(next, piece.data(), piece.size());
    }
    next += piece.size();
  };
  form_ = read_source(engine, request, append) ? Form::copy : Form::none;
}

std::uint32_t Snapshot::count_changes(const Engine& engine, const Request& request) const {
  if (form_ != Form::copy) {
    const auto now = form_ == Form::checksum ? checksum_of(engine, request) : std::nullopt;
    return now && now != checksum_ ? some : 0;
  }
  std::uint32_t changed = 0;
  const std::byte* before = long_copy_.empty() ? short_copy_.data() : long_copy_.data();
  const auto count = [&](std::span<const std::byte> piece) {
    if (std::memcmp(before, piece.data(), piece.size()) != 0) [[unlikely]] {
      changed =
          std::inner_product(piece.begin(), piece.end(), before, changed, std::plus(), std::not_equal_to());
    }
    before += piece.size();
  };
  return read_source(engine, request, count) ? changed : 0;
}

}  // namespace verbena::software::check
