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

/// siw takes no receive and no read without elements, and crashes the kernel on an empty element among
/// others.
template <typename Wr>
bool is_unsafe_for_siw(const Wr& request) noexcept {
  return request.element_count != 1 &&
         (request.element_count == 0 || std::ranges::any_of(elements_of(request), is_empty_element));
}

/// call_driver(), except that on iWARP a chain that is unsafe for siw goes request by request. Each then has
/// only its elements that hold bytes or, failing those, one empty element.
template <typename NativeWr, typename Wr, typename Verb>
DriverAnswer post_chain(std::span<Wr> chain, bool is_iwarp, Verb verb) noexcept {
  if (!is_iwarp || std::ranges::none_of(chain, is_unsafe_for_siw<Wr>)) [[likely]] {
    return call_driver<NativeWr>(chain, verb);
  }
  DriverAnswer total;
  for (Wr request : chain) {
    // The key of an empty element goes unchecked, but some adapters take none that is zero.
    std::array<detail::Sge, max_elements> kept{{{.address = 0, .length = 0, .key = 1}}};
    const auto end = std::ranges::remove_copy_if(elements_of(request), kept.begin(), is_empty_element).out;
    request.elements = kept.data();
    request.element_count = std::max(static_cast<std::int32_t>(end - kept.begin()), 1);
    const DriverAnswer answer = call_driver<NativeWr>(std::span(&request, 1), verb);
    total = {.error = answer.error, .taken = total.taken + answer.taken};
    if (total.error != 0) {
      break;
    }
  }
  return total;
}

}  // namespace verbena::hardware
