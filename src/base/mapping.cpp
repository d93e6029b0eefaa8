#include "base/mapping.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

namespace verbena::base {

Descriptor create_shared_file(const char* name, std::size_t size) {
  constexpr std::string_view operation = "create shared memory";
  // Going past this limit would raise SIGXFSZ, which ends the process.
  if (rlimit limit{}; ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
    throw errno_error(EFBIG, operation);
  }
  auto file =
      Descriptor::open(operation, [&] { return ::memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING); });
  check_call(::ftruncate(file.get(), static_cast<off_t>(size)), operation);
  check_call(::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL), operation);
  return file;
}

Mapping::Mapping(int file, std::size_t size, int protection, int flags) : has_file_(file >= 0) {
  void* start = ::mmap(nullptr, size, protection, flags, file, 0);
  if (start == MAP_FAILED && errno == EAGAIN) {
    throw Error(
        Errc::limit_reached, "map shared memory",
        "the process locks all its memory, and the memlock limit is " + soft_limit(RLIMIT_MEMLOCK) + " bytes",
        "raise it with ulimit -l");
  }
  if (start == MAP_FAILED) {
    throw_errno("map shared memory");
  }
  pages_ = Pages(start, Unmapper{size});
}

Mapping Mapping::of_file(const Descriptor& file, std::size_t size, bool writable) {
  const int seals = ::fcntl(file.get(), F_GET_SEALS);
  struct stat status{};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || ::fstat(file.get(), &status) != 0 ||
      static_cast<std::size_t>(status.st_size) < size) {
    throw Error(Errc::protocol_error, "map shared memory", "the peer's file is too short, or is not sealed");
  }
  return {file.get(), size, writable ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED};
}

Mapping Mapping::without_file(std::size_t size) {
  return {-1, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE};
}

void Mapping::hide_from_children() const noexcept {
  ::madvise(bytes().data(), bytes().size(), MADV_DONTFORK);
}

void Mapping::release_pages(std::size_t offset, std::size_t size) const noexcept {
  const std::span<std::byte> part = bytes().subspan(offset, size);
  const auto start = reinterpret_cast<std::uintptr_t>(part.data());
  const std::size_t head = std::min(round_up(start, page_size()) - start, size);
  const std::size_t tail = (size - head) % page_size();
  if (advise_pages(part.data(), size, has_file_ ? MADV_REMOVE : MADV_DONTNEED)) {
    std::ranges::fill(part.first(head), std::byte{0});
    std::ranges::fill(part.last(tail), std::byte{0});
  } else {
    std::ranges::fill(part, std::byte{0});  // The pages are locked.
  }
}

}  // namespace verbena::base
