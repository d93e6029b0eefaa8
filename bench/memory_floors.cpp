#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstring>
#include <new>

#include "bench/payload.hpp"
#include "bench/plan.hpp"
#include "bench/timing.hpp"
#include "floors.hpp"
#include "partner.hpp"

namespace verbena::floors {
namespace {

// A counter with one writer. Its store releases what was written before to whoever waits for that value.
// It has two lines to itself, since processors fetch them in pairs.
struct alignas(128) Counter {
  std::atomic<std::uint64_t> value{0};

  void publish(std::uint64_t count) { value.store(count, std::memory_order_release); }
  std::uint64_t wait_for(std::uint64_t count) const {
    for (;;) {
      if (const std::uint64_t seen = value.load(std::memory_order_acquire); seen >= count) {
        return seen;
      }
    }
  }
};

struct Counters {
  Counter sent;
  Counter received;
};

template <typename Shared>
Shared& make_shared_object() {
  return *new (map_shared(sizeof(Shared))) Shared();
}

// Keeps the compiler from dropping a store that nothing reads.
void keep(const void* memory) { asm volatile("" : : "r"(memory) : "memory"); }

struct Ring {
  static constexpr std::uint64_t size = 1024;
  static constexpr std::uint64_t burst = size / 4;

  struct alignas(64) Slot {
    std::atomic<std::uint64_t> sequence{0};  // Released after the word.
    std::uint64_t word = 0;
  };

  std::array<Slot, size> slots;
  Counter received;  // Published once in each burst.

  [[noreturn]] void consume() {
    for (std::uint64_t sequence = 1;; ++sequence) {
      const Slot& slot = slots[sequence % size];
      while (slot.sequence.load(std::memory_order_acquire) != sequence) {
      }
      const std::uint64_t word = slot.word;
      keep(&word);
      if (sequence % burst == 0) {
        received.publish(sequence);
      }
    }
  }

  void produce_burst(std::uint64_t sent) {
    received.wait_for(std::max(sent + burst, size) - size);
    for (std::uint64_t sequence = sent + 1; sequence <= sent + burst; ++sequence) {
      Slot& slot = slots[sequence % size];
      slot.word = sequence;
      slot.sequence.store(sequence, std::memory_order_release);
    }
  }
};

}  // namespace

Measurement cache_line(const Settings& settings) {
  auto& counters = make_shared_object<Counters>();
  const Partner partner(settings.partner_cpu, [&counters] {
    for (std::uint64_t round = 1;; ++round) {
      counters.received.publish(counters.sent.wait_for(round));
    }
  });
  std::uint64_t round = 0;
  return cli::time_latency(
      settings.duration, 2, [&] { counters.sent.publish(++round); },
      [&] { counters.received.wait_for(round); });
}

Measurement kernel_write(const Settings& settings) {
  Counter own;  // The partner has its copy at the same address.
  const auto write_to = [&own](pid_t process, std::uint64_t value) {
    const iovec from{.iov_base = &value, .iov_len = sizeof value};
    const iovec to{.iov_base = &own.value, .iov_len = sizeof value};
    checked(static_cast<int>(::process_vm_writev(process, &from, 1, &to, 1, 0)), "process_vm_writev");
  };
  const Partner partner(settings.partner_cpu, [&, parent = ::getpid()] {
    for (std::uint64_t round = 1;; ++round) {
      write_to(parent, own.wait_for(round));
    }
  });
  std::uint64_t round = 0;
  return cli::time_latency(
      settings.duration, 2, [&] { write_to(partner.id(), ++round); }, [&] { own.wait_for(round); });
}

Measurement kernel_read(const Settings& settings) {
  std::uint64_t word = 0;
  const Partner partner(settings.partner_cpu, [] { ::pause(); });
  const iovec range{.iov_base = &word, .iov_len = sizeof word};
  return cli::time_latency(
      settings.duration, 1,
      [&] {
        checked(static_cast<int>(::process_vm_readv(partner.id(), &range, 1, &range, 1, 0)),
                "process_vm_readv");
      },
      [] {});
}

Measurement bare_ring(const Settings& settings) {
  auto& ring = make_shared_object<Ring>();
  const Partner partner(settings.partner_cpu, [&ring] { ring.consume(); });
  std::uint64_t sent = 0;
  return cli::time_throughput(
      settings.duration, Ring::burst,
      [&] {
        ring.produce_burst(sent);
        sent += Ring::burst;
      },
      [&] { ring.received.wait_for(sent); });
}

Measurement plain_memcpy(const Settings& settings) {
  const std::byte* const source = map_shared(settings.size);
  std::byte* const target = map_shared(settings.size);
  return cli::time_throughput(
      settings.duration, 1, [&] { keep(std::memcpy(target, source, settings.size)); }, [] {});
}

Measurement rewritten_copy(const Settings& settings) {
  // As many places on each side as `verbena bench send-bw --rewrite` has, and so the same use of the caches.
  const cli::Plan plan{.test = "send-bw",
                       .size = static_cast<std::uint32_t>(settings.size),
                       .payload = cli::Payload::rewritten};
  const std::uint64_t slots = plan.slots();
  std::byte* const sources = map_shared(plan.footprint() / 2);
  std::byte* const targets = map_shared(plan.footprint() / 2);
  const auto place = [&](std::byte* area, std::uint64_t sequence) {
    return std::span(area + sequence % slots * plan.stride(), settings.size);
  };

  auto& counters = make_shared_object<Counters>();
  const Partner partner(settings.partner_cpu, [&] {
    for (std::uint64_t sequence = 0;; ++sequence) {
      counters.sent.wait_for(sequence + 1);
      std::memcpy(place(targets, sequence).data(), place(sources, sequence).data(), settings.size);
      cli::read_through(place(targets, sequence));
      counters.received.publish(sequence + 1);
    }
  });
  std::uint64_t sent = 0;
  return cli::time_throughput(
      settings.duration, 1,
      [&] {
        counters.received.wait_for(std::max(sent + 1, slots) - slots);
        cli::rewrite(place(sources, sent), sent);
        counters.sent.publish(++sent);
      },
      [&] { counters.received.wait_for(sent); });
}

}  // namespace verbena::floors
