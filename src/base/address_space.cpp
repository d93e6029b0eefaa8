#include "base/address_space.hpp"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/auxv.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <cstring>

#include "base/cancellation.hpp"
#include "base/errors.hpp"
#include "base/pages.hpp"

namespace verbena::base {
namespace {

/// `/proc/self` is empty once the main thread has ended.
constexpr const char* maps_path = "/proc/thread-self/maps";

// From Linux 5.14, and so missing from older headers.
constexpr int populate_read = 22;
constexpr int populate_write = 23;

/// A file of /proc, read with no heap.
class ProcFile {
 public:
  explicit ProcFile(const char* path) noexcept : number_(::open(path, O_RDONLY | O_CLOEXEC)) {}
  ProcFile(const ProcFile&) = delete;
  ProcFile& operator=(const ProcFile&) = delete;
  ~ProcFile() {
    if (number_ >= 0) {
      ::close(number_);
    }
  }

  [[nodiscard]] int number() const noexcept { return number_; }

  /// The start of the next line, or null at the end.
  const char* next_line() noexcept {
    for (std::size_t length = 0;; ++next_) {
      if (next_ == end_) {
        next_ = 0;
        end_ = static_cast<std::size_t>(std::max<ssize_t>(::read(number_, input_.data(), input_.size()), 0));
        if (end_ == 0) {
          return nullptr;
        }
      }
      if (input_[next_] == '\n') {
        ++next_;
        line_[length] = '\0';
        return line_.data();
      }
      if (length + 1 < line_.size()) {
        line_[length++] = input_[next_];
      }
    }
  }

 private:
  CancellationGuard no_cancel_;
  int number_;
  std::size_t next_ = 0;
  std::size_t end_ = 0;
  std::array<char, 2048> input_{};
  std::array<char, 160> line_{};
};

/// `procmap_query` of Linux 6.11.
struct MappingQuery {
  static constexpr std::uint64_t readable = 1;
  static constexpr std::uint64_t writable = 2;
  static constexpr std::uint64_t shared = 8;

  std::uint64_t size = sizeof(MappingQuery);
  std::uint64_t options = 0;
  std::uint64_t address = 0;
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  std::uint64_t rights = 0;
  std::uint64_t page_size = 0;
  std::uint64_t offset = 0;
  std::uint64_t inode = 0;
  std::uint64_t device = 0;
  std::uint32_t name_size = 0;
  std::uint32_t build_id_size = 0;
  char* name = nullptr;
  std::uint64_t build_id = 0;
};

using MappingName = std::array<char, 48>;

/// The mapping that holds `address`, which grows from one call to the next. `name`, unless it is null, gets
/// the start of that of its file.
std::optional<MappingQuery> find_mapping(ProcFile& maps, std::uint64_t address,
                                         MappingName* name = nullptr) noexcept {
  MappingName unused{};
  name = name != nullptr ? &(*name = {}) : &unused;
  // The kernel refuses the query if the name does not fit.
  for (const bool with_name : {true, false}) {
    MappingQuery found{.address = address,
                       .name_size = with_name ? static_cast<std::uint32_t>(name->size()) : 0,
                       .name = with_name ? name->data() : nullptr};
    if (::ioctl(maps.number(), _IOWR('f', 17, MappingQuery), &found) == 0) {
      return found;
    }
  }
  MappingQuery found;
  std::array<char, 5> rights{};
  while (const char* line = maps.next_line()) {
    *name = {};
    if (std::sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %*s %*s %" SCNu64 " %47[^\n]", &found.start,
                    &found.end, rights.data(), &found.inode, name->data()) >= 4 &&
        address < found.end) {
      found.rights = (rights[0] == 'r' ? MappingQuery::readable : 0) |
                     (rights[1] == 'w' ? MappingQuery::writable : 0) |
                     (rights[3] == 's' ? MappingQuery::shared : 0);
      return found.start <= address ? std::optional(found) : std::nullopt;
    }
  }
  return std::nullopt;
}

/// Anonymous and System V shared memory are files that nobody can open, and our own are sealed.
bool has_fixed_size(std::string_view file) noexcept {
  return file == "/dev/zero (deleted)" || file == "/anon_hugepage (deleted)" || file.starts_with("/SYSV") ||
         file.starts_with("/memfd:verbena-");
}

/// Has the kernel read a word, which it answers with an error where we would get a signal. It wakes nobody.
bool faults_on_reading(std::uint64_t address) noexcept {
  std::uint32_t other = 0;
  return ::syscall(SYS_futex, address, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, &other, 0) < 0 && errno == EFAULT;
}

/// What is wrong with the pages from `start` to `end`, or null.
const char* find_fault(ProcFile& maps, std::uint64_t start, std::uint64_t end, bool for_writing) noexcept {
  while (start < end) {
    const auto mapping = find_mapping(maps, start);
    if (!mapping) {
      return "is not mapped";
    }
    if ((mapping->rights & (MappingQuery::readable | MappingQuery::writable)) == 0) {
      return "is mapped with no access (PROT_NONE)";
    }
    if (for_writing && (mapping->rights & MappingQuery::writable) == 0) {
      return "is read-only, and so can have no rights but Access::none or Access::remote_read";
    }
    start = std::min(mapping->end, end);
    if (mapping->inode != 0 && faults_on_reading((start - 1) & ~(page_size() - 1))) {
      return "lies past the end of its file";
    }
  }
  return nullptr;
}

}  // namespace

MappingTraits traits_of_mappings(std::span<const std::byte> bytes) noexcept {
  AddressRange left = AddressRange::of(bytes.data(), bytes.size());
  // From the program's own file, which cannot change while it runs, to the end of its heap.
  if (bytes.empty() ||
      (left.start >= ::getauxval(AT_PHDR) && left.end <= reinterpret_cast<std::uintptr_t>(::sbrk(0)))) {
    return {};
  }
  MappingTraits traits;
  for (ProcFile maps(maps_path); left.start < left.end;) {
    MappingName name;
    const auto mapping = find_mapping(maps, left.start, &name);
    if (!mapping) {
      return {.can_be_truncated = true};
    }
    traits.can_be_truncated |= mapping->inode != 0 && !has_fixed_size(name.data());
    traits.is_private &= (mapping->rights & MappingQuery::shared) == 0;
    left.start = mapping->end;
  }
  return traits;
}

AddressRange mapping_that_starts_at(const void* start) noexcept {
  const auto address = reinterpret_cast<std::uintptr_t>(start);
  ProcFile maps(maps_path);
  const auto mapping = find_mapping(maps, address);
  return {.start = address, .end = mapping && mapping->start == address ? mapping->end : address};
}

bool is_accessible(std::span<const std::byte> bytes, bool for_writing) noexcept {
  const AddressRange pages = AddressRange::of(bytes.data(), bytes.size()).whole_pages();
  const auto populate = [&](std::size_t size) {
    return ::madvise(reinterpret_cast<void*>(pages.start), size,
                     for_writing ? populate_write : populate_read) == 0;
  };
  if (populate(pages.size())) {
    return true;
  }
  if (populate(0)) {
    return false;
  }
  ProcFile maps(maps_path);  // The kernel is too old for that advice.
  return find_fault(maps, pages.start, pages.end, for_writing) == nullptr;
}

bool copy_unless_fault(std::byte* to, const std::byte* from, std::size_t size) noexcept {
  const iovec target{.iov_base = to, .iov_len = size};
  const iovec source{.iov_base = const_cast<std::byte*>(from), .iov_len = size};
  const ssize_t copied = ::process_vm_readv(::gettid(), &target, 1, &source, 1, 0);
  if (copied >= 0 || errno == EFAULT) {
    return copied == static_cast<ssize_t>(size);
  }
  // A sandbox forbids the call. Looking first misses only a change that comes during the copy.
  const bool is_safe = is_accessible({from, size}, false) && is_accessible({to, size}, true);
  std::memcpy(to, from, is_safe ? size : 0);
  return is_safe;
}

void check_accessible(std::string_view operation, std::span<const std::byte> bytes, bool for_writing) {
  // Faulting this many in, as an adapter would, is quicker than opening the list of mappings.
  constexpr std::size_t few_pages = 16;
  const auto address = reinterpret_cast<std::uintptr_t>(bytes.data());
  const std::uintptr_t start = address & ~(page_size() - 1);
  const std::uintptr_t end = address + bytes.size();
  const auto populate = [&](std::size_t size) {
    return ::madvise(reinterpret_cast<void*>(start), size, for_writing ? populate_write : populate_read) == 0;
  };
  if (bytes.empty() || (bytes.size() <= few_pages * page_size() && populate(end - start))) {
    return;
  }
  const char* fault = nullptr;
  if (ProcFile maps(maps_path); maps.number() >= 0 && start < end) {
    fault = find_fault(maps, start, end, for_writing);
  } else if (::msync(reinterpret_cast<void*>(start), end - start, MS_ASYNC) != 0 && errno == ENOMEM) {
    fault = "is not mapped";
  } else if (populate(0) && !populate(end - start)) {  // The first tells whether the kernel can.
    fault = for_writing ? "cannot be written" : "cannot be read";
  }
  if (fault != nullptr) {
    fail(Errc::invalid_argument, operation, "part of the {} bytes at {:#x} {}", bytes.size(), address, fault);
  }
}

std::optional<std::size_t> exhausted_mapping_limit() noexcept {
  constexpr std::size_t slack = 8;  // What failed may have needed several, and has given them back.
  std::size_t limit = 0;
  if (ProcFile setting("/proc/sys/vm/max_map_count"); const char* line = setting.next_line()) {
    limit = std::strtoul(line, nullptr, 10);
  }
  std::size_t count = 0;
  for (ProcFile maps(maps_path); maps.next_line() != nullptr;) {
    ++count;
  }
  return limit != 0 && count + slack >= limit ? std::optional(limit) : std::nullopt;
}

}  // namespace verbena::base
