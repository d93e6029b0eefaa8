#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <span>
#include <utility>

#include "verbena/detail/layout.hpp"
#include "verbena/verbs/work_request.hpp"

namespace verbena::hardware {

/// What a driver said to a chain.
struct DriverAnswer {
  int error = 0;            // An error number. Some drivers negate theirs; this one is positive.
  std::uint32_t taken = 0;  // How many requests it queued.
};

/// Calls a posting verb as `verb(first, &refused)` on exactly the requests of `chain`, which is not empty.
template <typename NativeWr, typename Wr, typename Verb>
DriverAnswer call_driver(std::span<Wr> chain, Verb verb) noexcept {
  auto* const first = reinterpret_cast<NativeWr*>(chain.data());
  NativeWr* refused = nullptr;
  Wr* const rest = std::exchange(chain.back().next, nullptr);
  const int error = verb(first, &refused);
  chain.back().next = rest;
  const bool took_all = error == 0 || refused == nullptr;
  return {.error = std::abs(error),
          .taken = static_cast<std::uint32_t>(took_all ? std::ssize(chain) : refused - first)};
}

constexpr bool is_empty_element(const detail::Sge& element) noexcept { return element.length == 0; }

template <typename Wr>
std::span<const detail::Sge> elements_of(const Wr& request) noexcept {
  return {request.elements, static_cast<std::size_t>(request.element_count)};
}

/// For memory of no bytes. It goes unchecked, but some adapters take no key of 0, and cxgb4 takes a read with
/// 1 for that of its own handshake, and does not report it.
inline constexpr std::uint32_t placeholder_key = 2;

/// Copies the bytes of an inline request to `to`, and returns the one element that describes them there.
inline detail::Sge gather(const detail::SendWr& request, std::byte* to) noexcept {
  std::byte* end = to;
  for (const detail::Sge& element : elements_of(request)) {
    end = std::copy_n(reinterpret_cast<const std::byte*>(element.address), element.length, end);
  }
  return {.address = reinterpret_cast<std::uintptr_t>(to),
          .length = static_cast<std::uint32_t>(end - to),
          .key = placeholder_key};
}

/// Calls `post_one` on each request of `chain`, up to the first error, and adds the answers up.
template <typename Wr, typename PostOne>
DriverAnswer post_one_by_one(std::span<Wr> chain, PostOne post_one) noexcept {
  DriverAnswer total;
  for (Wr request : chain) {  // A copy, which `post_one` may change.
    const DriverAnswer answer = post_one(request);
    total = {.error = answer.error, .taken = total.taken + answer.taken};
    if (total.error != 0) {
      break;
    }
  }
  return total;
}

/// What a queue may be given in the way of elements that hold no bytes.
enum class ElementRule : std::uint8_t {
  as_given,
  /// In a shared receive, mlx5 takes a length of 0 for 2 GiB.
  none_empty,
  /// siw takes no receive and no read without elements, and crashes the kernel on an empty one among others.
  at_least_one,
};

template <typename Wr>
bool follows(ElementRule rule, const Wr& request) noexcept {
  if (rule == ElementRule::at_least_one && request.element_count <= 1) {
    return request.element_count == 1;
  }
  return std::ranges::none_of(elements_of(request), is_empty_element);
}

/// call_driver(), except that a chain that breaks `rule` goes request by request. Each then has only its
/// elements that hold bytes or, if the rule needs one, an empty element.
template <typename NativeWr, typename Wr, typename Verb>
DriverAnswer post_chain(std::span<Wr> chain, ElementRule rule, Verb verb) noexcept {
  if (rule == ElementRule::as_given ||
      std::ranges::all_of(chain, [rule](const Wr& request) { return follows(rule, request); })) [[likely]] {
    return call_driver<NativeWr>(chain, verb);
  }
  const std::int32_t fewest = rule == ElementRule::at_least_one ? 1 : 0;
  return post_one_by_one(chain, [&](Wr& request) {
    std::array<detail::Sge, max_elements> kept{{{.address = 0, .length = 0, .key = placeholder_key}}};
    const auto end = std::ranges::remove_copy_if(elements_of(request), kept.begin(), is_empty_element).out;
    request.elements = kept.data();
    request.element_count = std::max(static_cast<std::int32_t>(end - kept.begin()), fewest);
    return call_driver<NativeWr>(std::span(&request, 1), verb);
  });
}

/// A failed completion has an id but no opcode, and an application may give a send and a receive the same id.
/// So the device has the id of a receive with these bits flipped, which no application would choose for a
/// send.
inline constexpr std::uint64_t receive_id_mask = 0x9e37'79b9'7f4a'7c15;

/// The same for a send that the device is to report, though the application has not asked for that.
inline constexpr std::uint64_t hidden_id_mask = 0xc2b2'ae3d'27d4'eb4f;

/// post_chain() with masked ids.
template <typename NativeWr, typename Verb>
DriverAnswer post_receive_chain(std::span<detail::ReceiveWr> chain, ElementRule rule, Verb verb) noexcept {
  const auto flip_ids = [chain] {
    for (detail::ReceiveWr& request : chain) {
      request.id ^= receive_id_mask;
    }
  };
  flip_ids();
  const DriverAnswer answer = post_chain<NativeWr>(chain, rule, verb);
  flip_ids();
  return answer;
}

}  // namespace verbena::hardware
