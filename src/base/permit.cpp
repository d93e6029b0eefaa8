#include "base/permit.hpp"

#include "base/sanitizers.hpp"

#if defined(__x86_64__) && __has_include(<sys/rseq.h>) && !defined(VERBENA_ADDRESS_SANITIZER) && \
    !defined(VERBENA_THREAD_SANITIZER)
#define VERBENA_RESTARTABLE_SEQUENCES
#include <sys/rseq.h>
#endif

namespace verbena::base {

#ifdef VERBENA_RESTARTABLE_SEQUENCES

// A sequence runs from label 1 to label 2, and the kernel leaves it for label 4, in front of which it wants
// the C library's signature. Label 3 tells it all that, through the thread's own `struct rseq`.
// clang-format off
#define VERBENA_BEGIN_SEQUENCE                   \
  ".pushsection .data.rel.ro.rseq, \"aw\"\n"     \
  ".balign 32\n"                                 \
  "3: .quad 0, 1f, 2f - 1f, 4f\n"                \
  ".popsection\n"                                \
  "leaq 3b(%%rip), %[result]\n"                  \
  "movq %[result], %%fs:8(%[area])\n"            \
  "1: cmpq %[value], (%[word])\n"                \
  "jne 4f\n"
#define VERBENA_END_SEQUENCE(then)               \
  "2: " then                                     \
  "movl $1, %k[result]\n"                        \
  "jmp 5f\n"                                     \
  ".byte 0x0f, 0xb9, 0x3d\n"                     \
  ".long 0x53053053\n"                           \
  "4: xorl %k[result], %k[result]\n"             \
  "5: movq $0, %%fs:8(%[area])\n"
// clang-format on

static_assert(RSEQ_SIG == 0x53053053 && offsetof(struct rseq, rseq_cs) == 8);

bool Permit::has_support() noexcept { return __rseq_size != 0; }

[[gnu::noinline]] bool Permit::copy(std::byte* to, std::span<const std::byte> from,
                                    Source source) const noexcept {
  constexpr std::size_t longest_loop = 2048;
  if (!has_support()) {
    return false;
  }
  const std::byte* next = from.data();
  std::size_t looped = needs_loop(source) || from.size() <= longest_loop ? from.size() & ~7UL : 0;
  std::size_t rest = from.size() - looped;
  std::uint64_t result = 0;
  // clang-format off
  asm volatile(VERBENA_BEGIN_SEQUENCE
      "subq $64, %[looped]; jb 7f\n"
      "6: movups (%%rsi), %%xmm0; movups 16(%%rsi), %%xmm1; movups 32(%%rsi), %%xmm2; movups 48(%%rsi), %%xmm3\n"
      "movups %%xmm0, (%%rdi); movups %%xmm1, 16(%%rdi); movups %%xmm2, 32(%%rdi); movups %%xmm3, 48(%%rdi)\n"
      "addq $64, %%rsi; addq $64, %%rdi; subq $64, %[looped]; jae 6b\n"
      "7: addq $64, %[looped]; jz 9f\n"
      "8: movq (%%rsi), %%xmm0; movq %%xmm0, (%%rdi)\n"
      "addq $8, %%rsi; addq $8, %%rdi; subq $8, %[looped]; jnz 8b\n"
      "9: jrcxz 2f; rep movsb\n"
      VERBENA_END_SEQUENCE()
      : [result] "=&r"(result), [looped] "+&r"(looped), "+&D"(to), "+&S"(next), "+&c"(rest)
      : [area] "r"(__rseq_offset), [word] "r"(word_), [value] "r"(value_)
      : "xmm0", "xmm1", "xmm2", "xmm3", "cc", "memory");
  // clang-format on
  return result != 0;
}

// Meanwhile the high half of the note says which instruction follows the store.
[[gnu::noinline]] bool Permit::store(std::byte* to, std::span<const std::byte> word,
                                     std::atomic<std::uint64_t>& note, std::uint32_t during,
                                     std::uint32_t after) const noexcept {
  const auto store_as = [&](auto bits) __attribute__((always_inline)) {
    std::memcpy(&bits, word.data(), sizeof bits);
    std::uint64_t result = 0;
    // clang-format off
    asm volatile(VERBENA_BEGIN_SEQUENCE
        "leaq 2f(%%rip), %[result]; shlq $32, %[result]; orq %[during], %[result]\n"
        "movq %[result], (%[note])\n"
        "mov %[bits], (%%rdi)\n"
        VERBENA_END_SEQUENCE("movq %[after], (%[note])\n")
        : [result] "=&r"(result)
        : [area] "r"(__rseq_offset), [word] "r"(word_), [value] "r"(value_), [bits] "a"(bits), "D"(to),
          [note] "r"(&note), [during] "r"(std::uint64_t{during}), [after] "r"(std::uint64_t{after})
        : "cc", "memory");
    // clang-format on
    return result != 0;
  };
  return has_support() && (word.size() == 8   ? store_as(std::uint64_t{})
                           : word.size() == 4 ? store_as(std::uint32_t{})
                           : word.size() == 2 ? store_as(std::uint16_t{})
                                              : store_as(std::uint8_t{}));
}

[[gnu::noinline]] std::optional<std::uint64_t> Permit::compare_and_swap(
    std::uint64_t& target, std::uint64_t expected, std::uint64_t desired) const noexcept {
  if (!has_support()) {
    return std::nullopt;
  }
  std::uint64_t result = 0;
  // clang-format off
  asm volatile(VERBENA_BEGIN_SEQUENCE
      "lock cmpxchgq %[desired], (%[target])\n"
      VERBENA_END_SEQUENCE()
      : [result] "=&r"(result), "+&a"(expected)
      : [area] "r"(__rseq_offset), [word] "r"(word_), [value] "r"(value_), [target] "r"(&target),
        [desired] "r"(desired)
      : "cc", "memory");
  // clang-format on
  return result != 0 ? std::optional(expected) : std::nullopt;
}

#undef VERBENA_BEGIN_SEQUENCE
#undef VERBENA_END_SEQUENCE

#else

bool Permit::has_support() noexcept { return false; }

bool Permit::copy(std::byte* /*to*/, std::span<const std::byte> /*from*/, Source /*source*/) const noexcept {
  return false;
}

bool Permit::store(std::byte* /*to*/, std::span<const std::byte> /*word*/,
                   std::atomic<std::uint64_t>& /*note*/, std::uint32_t /*during*/,
                   std::uint32_t /*after*/) const noexcept {
  return false;
}

std::optional<std::uint64_t> Permit::compare_and_swap(std::uint64_t& /*target*/, std::uint64_t /*expected*/,
                                                      std::uint64_t /*desired*/) const noexcept {
  return std::nullopt;
}

#endif

bool Permit::store(std::byte* to, std::span<const std::byte> word) const noexcept {
  std::atomic<std::uint64_t> unread;
  return store(to, word, unread, 0, 0);
}

std::optional<bool> Permit::has_stored(std::uint64_t note, std::uint64_t instruction) noexcept {
  constexpr std::uint32_t longest_store = 3;
  const auto distance = static_cast<std::uint32_t>((note >> 32U) - instruction);
  return distance <= longest_store ? std::optional(distance == 0) : std::nullopt;
}

}  // namespace verbena::base
