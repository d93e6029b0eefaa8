// The table of numbers, and the calls that take any of them.

#include "dropin/rsocket/files.hpp"

#include <algorithm>
#include <cstdarg>
#include <mutex>
#include <vector>

#include "dropin/cm/api.hpp"

namespace verbena::dropin {
namespace {

struct FileTable {
  /// Null for a number beyond the table.
  std::shared_ptr<File>* place_of(int number) noexcept {
    const auto index = static_cast<std::size_t>(number);
    return index < files.size() ? &files[index] : nullptr;
  }

  std::mutex mutex;
  std::vector<std::shared_ptr<File>> files;
};

std::shared_ptr<File> withdraw_file(int number) {
  auto& table = base::per_process<FileTable>();
  const std::scoped_lock lock(table.mutex);
  std::shared_ptr<File>* const place = table.place_of(number);
  return place != nullptr ? std::move(*place) : nullptr;
}

File& existing(const std::shared_ptr<File>& file, int number) {
  if (!file) {
    decline(EBADF, "{} is neither an rsocket nor a repoll set", number);
  }
  return *file;
}

}  // namespace

int File::publish(std::shared_ptr<File> file) {
  const int number = file->descriptor_.get();
  auto& table = base::per_process<FileTable>();
  const std::scoped_lock lock(table.mutex);
  table.files.resize(std::max(table.files.size(), static_cast<std::size_t>(number) + 1));
  *table.place_of(number) = std::move(file);
  return number;
}

std::shared_ptr<File> File::find(int number) {
  auto& table = base::per_process<FileTable>();
  const std::scoped_lock lock(table.mutex);
  const std::shared_ptr<File>* const place = table.place_of(number);
  return place != nullptr ? *place : nullptr;
}

extern "C" {

int rclose(int number) {
  return system_call("rclose", [&] { existing(withdraw_file(number), number).on_closed(); });
}

int rfcntl(int number, int command, ...) {
  va_list arguments;
  va_start(arguments, command);
  const int flags = command == F_SETFL || command == F_SETFD ? va_arg(arguments, int) : 0;
  va_end(arguments);
  return value_call("rfcntl", [&] {
    const std::shared_ptr<File> found = File::find(number);
    File& file = existing(found, number);
    switch (command) {
      case F_GETFL:
        return O_RDWR | file.status_flags;
      case F_SETFL:
        if ((flags & O_ASYNC) != 0) {
          refuse(EOPNOTSUPP, "O_ASYNC is not offered");
        }
        file.status_flags = flags & O_NONBLOCK;
        return 0;
      case F_GETFD:
        return file.descriptor_flags.load();
      case F_SETFD:
        file.descriptor_flags = flags & FD_CLOEXEC;
        return 0;
      default:
        decline(EOPNOTSUPP, "only F_GETFL, F_SETFL, F_GETFD and F_SETFD are offered");
    }
  });
}

}  // extern "C"

}  // namespace verbena::dropin
