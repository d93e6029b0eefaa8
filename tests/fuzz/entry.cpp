#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>

#include "fuzz/fuzz.hpp"

/// Writes the seeds into a corpus beside the program, and adds that to libFuzzer's arguments. Files given on
/// the command line are replayed instead.
extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  static std::vector<char*> extended(*arguments, *arguments + *count);
  for (const char* argument : std::span(extended).subspan(1)) {
    if (std::filesystem::is_regular_file(argument)) {
      return 0;
    }
  }
  static std::string corpus = std::string(extended.front()) + ".corpus";
  std::filesystem::create_directories(corpus);
  int number = 0;
  for (const std::vector<std::byte>& seed : verbena::fuzz::seeds()) {
    std::ofstream(corpus + "/seed-" + std::to_string(number++), std::ios::binary)
        .write(reinterpret_cast<const char*>(seed.data()), static_cast<std::streamsize>(seed.size()));
  }
  extended.insert(extended.end(), {corpus.data(), nullptr});
  ++*count;
  *arguments = extended.data();
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  verbena::fuzz::try_input(std::as_bytes(std::span(data, size)));
  return 0;
}
