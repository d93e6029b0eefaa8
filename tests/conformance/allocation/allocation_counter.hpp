#pragma once

#include <cstddef>
#include <functional>

namespace verbena::test {

/// How many times the calling thread takes memory from the heap, by `new` or from C, while it runs `body`.
std::size_t allocations_in(const std::function<void()>& body);
/// How many times it has done so in all.
std::size_t allocations_of_this_thread();

}  // namespace verbena::test
