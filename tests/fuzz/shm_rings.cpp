// The memory that the two ends of an shm connection share. Both ends are real, and the input says what they
// post, when each polls, and which bytes of that memory are overwritten in between. So the frames start out
// valid, random keys included, and nothing here knows the layout.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <thread>

#include "fuzz/fuzz.hpp"
#include "fuzz/script.hpp"
#include "support/patterns.hpp"
#include "support/verbs/side.hpp"

namespace {

int latest_link_file = -1;

}  // namespace

/// Stands in for the C library's, to keep a copy of each connection's file.
extern "C" int memfd_create(const char* name, unsigned flags) noexcept {
  const auto file = static_cast<int>(::syscall(SYS_memfd_create, name, flags));
  if (std::string_view(name) == "verbena-link") {
    ::close(std::exchange(latest_link_file, ::fcntl(file, F_DUPFD_CLOEXEC, 0)));
  }
  return file;
}

namespace verbena::fuzz {
namespace {

using namespace test;

constexpr std::size_t region_size = 80 * std::size_t{1024};
constexpr std::array<std::size_t, 10> sizes{0, 1, 8, 32, 33, 300, 1024, 5000, 33'000, region_size};
constexpr std::size_t most_steps = 400;

enum class Step : std::uint8_t { post, post_receive, poll, damage, nudge, arm, pause, count };

/// The connection's shared memory, as a third party maps it.
class SharedMemory {
 public:
  SharedMemory() {
    struct stat status{};
    require(::fstat(latest_link_file, &status) == 0);
    size_ = static_cast<std::size_t>(status.st_size);
    start_ =
        static_cast<Line*>(::mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_SHARED, latest_link_file, 0));
    require(start_ != MAP_FAILED);
  }
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory() { ::munmap(start_, size_); }

  /// The rest of a cache line. Payloads are zeros, so a line that is not holds a frame or control words.
  /// Those that have yet to be written are among the first page's.
  std::span<std::byte> choose_place(Script& script) const {
    std::vector<Line*> used = lines_in_use();
    Line* line = script.below(4) == 0 || used.empty() ? start_ + script.below(page_ / sizeof(Line))
                                                      : script.pick(used);
    return std::as_writable_bytes(std::span(*line)).subspan(script.below(sizeof(Line)));
  }

  /// The last damage of all. It also keeps close() from waiting for a copy that only seems to be under way.
  void wipe() const { require(::madvise(start_, size_, MADV_REMOVE) == 0); }

 private:
  using Line = std::array<std::uint64_t, 8>;

  // Instrumented, this search would take most of the time.
  [[clang::no_sanitize("address", "undefined", "coverage")]] std::vector<Line*> lines_in_use() const {
    std::vector<unsigned char> resident((size_ + page_ - 1) / page_);
    require(::mincore(start_, size_, resident.data()) == 0);
    const unsigned char* const is_resident = resident.data();
    const std::size_t lines_per_page = page_ / sizeof(Line);
    std::vector<Line*> used;
    for (std::size_t first = 0; first < size_ / sizeof(Line); first += lines_per_page) {
      for (std::size_t line = 0; is_resident[first / lines_per_page] != 0 && line < lines_per_page; ++line) {
        const auto* words = reinterpret_cast<const std::uint64_t*>(start_ + first + line);
        if ((words[0] | words[1] | words[2] | words[3] | words[4] | words[5] | words[6] | words[7]) != 0) {
          used.push_back(start_ + first + line);
        }
      }
    }
    return used;
  }

  std::size_t page_ = static_cast<std::size_t>(::getpagesize());
  std::size_t size_ = 0;
  Line* start_ = nullptr;
};

/// What one end keeps from input to input. AddressSanitizer guards the edges of the ordinary memory.
struct Home {
  Home() = default;
  Home(const Home&) = delete;
  Home& operator=(const Home&) = delete;
  ~Home() = default;

  std::vector<std::byte> ordinary = std::vector<std::byte>(region_size);
  std::vector<std::byte> read_only = make_pattern(64, 1);
  ProtectionDomain domain{Device::software()};
  std::array<MemoryRegion, 2> regions{domain.register_memory(ordinary, {.access = Access::all}),
                                      domain.allocate(region_size, {.access = Access::all})};
  std::array<RemoteBuffer, 3> targets{};
  MemoryRegion guarded = domain.register_memory(read_only, {.access = Access::remote_read});
};

struct World {
  World() {
    // Only the script's polls then run the link, unless it arms a queue.
    ::setenv("VERBENA_POLLING_LEASE", "forever", 1);  // NOLINT(concurrency-mt-unsafe): nobody reads it yet.
    for (Home& home : homes) {
      home.targets = {home.regions[0].remote(), home.regions[1].remote(), home.guarded.remote()};
    }
    bystanders = connect_pair(target, {.domain = homes[0].domain}, {.domain = homes[1].domain});
  }

  Target target = Target::parse("shm=shm@127.0.0.1");
  std::array<Home, 2> homes;
  Pair bystanders;
};

/// One end, and the check that each of its requests is reported once and in order.
class End {
 public:
  End(Side side, Home& home, const Home& peer) : side_(std::move(side)), home_(home), peer_(peer) { poll(); }

  void post(Script& script) {
    const std::size_t kind = script.below(7);
    const RemoteBuffer& target = script.pick(peer_.targets);
    const std::size_t size = std::min<std::size_t>(kind >= 5 ? 8 : script.pick(sizes), target.length);
    const Slice local = last_bytes(script, size);
    const RemoteBuffer remote = target.slice(target.length - size, size);
    SendRequest request = std::array{send(local),
                                     send(local).with_immediate(1),
                                     write(local, remote),
                                     write(local, remote).with_immediate(1),
                                     read(local, remote),
                                     fetch_add(local, remote, 0),
                                     compare_swap(local, remote, 1, 0)}[kind];
    request.id = sends_posted_;
    sends_posted_ += side_.queue.post_send(request.signaled()).accepted();
  }

  void post_receive(Script& script) {
    const std::size_t size = script.pick(sizes);
    if (side_.queue.post_receive(receive(last_bytes(script, size)).with_id(capacities_.size()))) {
      capacities_.push_back(size);
    }
  }

  void poll() {
    for (const WorkCompletion& completion : drain(side_.sends)) {
      require(completion.id() == sends_reported_++);
    }
    for (const WorkCompletion& completion : drain(side_.receives)) {
      require(completion.id() == receives_reported_++);
      require(!completion.is_success() || completion.opcode() != Opcode::receive ||
              completion.length() <= capacities_.at(completion.id()));
    }
  }

  /// Hands the link to the background thread.
  void arm() const { require(side_.receives.request_notify() && side_.sends.request_notify()); }

  void close() {
    side_.id.close();
    poll();
    require(sends_reported_ == sends_posted_ && receives_reported_ == capacities_.size());
    require(has_pattern(home_.read_only, 1));
  }

 private:
  // At the end of a region, so that one byte too many shows.
  Slice last_bytes(Script& script, std::size_t size) const {
    return script.pick(home_.regions).slice(region_size - size, size);
  }

  Side side_;
  Home& home_;
  const Home& peer_;
  std::uint64_t sends_posted_ = 0;
  std::uint64_t sends_reported_ = 0;
  std::vector<std::size_t> capacities_;
  std::uint64_t receives_reported_ = 0;
};

std::array<End, 2> connect_ends(World& world) {
  const auto options = [&](std::size_t end) {
    return SideOptions{.domain = world.homes.at(end).domain,
                       .queue = {.sizes = {.sends = 64, .receives = 64}}};
  };
  const Listener listener(world.target);  // A new one has a new session, whose first file holds one segment.
  Side client = Side::resolve(world.target, world.target.address(listener.port()), options(0));
  client.id.connect(patience);
  Side server = listener.accept(options(1));
  client.await(EventType::established);
  return {End(std::move(client), world.homes[0], world.homes[1]),
          End(std::move(server), world.homes[1], world.homes[0])};
}

void take_step(Script& script, std::array<End, 2>& ends, const SharedMemory& memory) {
  const auto step = static_cast<Step>(script.below(static_cast<std::size_t>(Step::count)));
  if (step == Step::post) {
    script.pick(ends).post(script);
  } else if (step == Step::post_receive) {
    script.pick(ends).post_receive(script);
  } else if (step == Step::poll) {
    script.pick(ends).poll();
  } else if (step == Step::damage) {
    const std::span<std::byte> place = memory.choose_place(script);
    std::ranges::copy(script.bytes(std::min(1 + script.below(8), place.size())), place.begin());
  } else if (step == Step::nudge) {
    std::byte& victim = memory.choose_place(script).front();
    victim = static_cast<std::byte>(std::to_integer<std::size_t>(victim) + script.below(9) - 4);
  } else if (step == Step::arm) {
    script.pick(ends).arm();
  } else {
    std::this_thread::sleep_for(20us);  // Arenas are offered and mapped in the background.
  }
}

/// Each kind of request three times, so that the last finds the peer's arena mapped, and then damage.
std::vector<std::byte> seed_for(std::size_t kind, std::size_t place, std::size_t size) {
  std::vector<std::byte> seed;
  const auto add = [&](auto... choices) { (seed.push_back(static_cast<std::byte>(choices)), ...); };
  for (int round = 0; round < 3; ++round) {
    add(Step::post_receive, 1, sizes.size() - 1, place, Step::post, 0, kind, place);
    kind >= 5 ? add(place) : add(size, place);
    if (round == 2) {
      add(Step::nudge, 1, kind + size, 4 * size, 5);
    }
    for (int turn = 0; turn < 2; ++turn) {
      add(Step::poll, 1, Step::pause, Step::poll, 0, Step::pause);
    }
  }
  return seed;
}

}  // namespace

std::vector<std::vector<std::byte>> seeds() {
  std::vector<std::vector<std::byte>> all;
  for (std::size_t kind = 0; kind < 7; ++kind) {
    for (const std::size_t size : {2U, 7U, 9U}) {
      all.insert(all.end(), {seed_for(kind, 0, size), seed_for(kind, 1, size)});
    }
  }
  return all;
}

void try_input(std::span<const std::byte> input) {
  static World world;
  std::array<End, 2> ends = connect_ends(world);
  const SharedMemory memory;
  Script script(input);
  for (std::size_t steps = 0; steps < most_steps && !script.is_over(); ++steps) {
    take_step(script, ends, memory);
  }
  std::ranges::for_each(ends, &End::poll);
  memory.wipe();
  std::ranges::for_each(ends, &End::close);
  for (Home& home : world.homes) {
    for (const MemoryRegion& region : home.regions) {
      std::memset(region.data(), 0, region_size);
    }
  }
  // Another connection of the same domains still works, served by the background thread.
  require(world.bystanders.server.receives.request_notify().code() == Errc::none);
  world.bystanders.client.run(read(world.homes[0].regions[0].slice(0, 8), world.homes[1].targets[0]));
}

}  // namespace verbena::fuzz
