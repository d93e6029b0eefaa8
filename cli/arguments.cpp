#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "command.hpp"
#include "verbena/base/version.hpp"

namespace verbena::cli {
namespace {

class SubcommandArguments final : public Arguments {
 public:
  explicit SubcommandArguments(CLI::App& app) : app_(app) {}

  void flag(const std::string& names, bool& value, const std::string& help) override {
    app_.add_flag_callback(names, [&value] { value = true; }, help);
  }
  void flag_with_value(const std::string& name, const std::string& value_name, const std::string& help,
                       Store store) override {
    add(name, help, std::move(store))->type_name("[=" + value_name + "]")->expected(0, 1)->take_all();
  }
  void option(const std::string& names, const std::string& value_name, const std::string& help,
              Store store) override {
    add(names, help, std::move(store))->type_name(value_name)->take_all();
    takes_next_word.push_back(names);
  }
  void operand(const std::string& name, const std::string& help, Store store) override {
    add(name, help, std::move(store))->required();
  }
  void optional_operand(const std::string& name, const std::string& help, Store store) override {
    add(name, help, std::move(store));
  }
  void program(std::vector<std::string>& words) override { program_words = &words; }
  void footer(const std::string& text) override { app_.footer(text); }

  std::vector<std::string>* program_words = nullptr;
  std::vector<std::string> takes_next_word;

 private:
  CLI::Option* add(const std::string& names, const std::string& help, Store store) {
    const auto store_each = [names, store = std::move(store)](const CLI::results_t& texts) {
      try {
        std::ranges::for_each(texts, store);
      } catch (const std::exception& error) {
        throw UsageError(names + ": " + error.what());
      }
      return true;
    };
    return app_.add_option(names, CLI::callback_t(store_each), help);
  }

  CLI::App& app_;
};

// What every subcommand takes.
struct CommonOptions {
  TransportSet transports;
  bool no_crc = false;

  void declare(Arguments& arguments) {
    arguments.option("--transport", "SET",
                     "auto, or some of hardware,shm,tcp (default: $VERBENA_TRANSPORT, or else auto)",
                     [this](const std::string& text) { transports = TransportSet::parse(text); });
    arguments.flag("--no-crc", no_crc, "Decline CRC32C on tcp; it is off if both sides decline");
  }
};

std::string list_names(std::span<const Subcommand> subcommands) {
  std::string names;
  for (const Subcommand& subcommand : subcommands) {
    names += (names.empty() ? "" : ", ") + std::string(subcommand.name);
  }
  return names;
}

// In the order that CLI11 takes them. People also type `verbena help copy` and `verbena version`.
std::vector<std::string> reversed_words(std::span<const char* const> argv) {
  std::vector<std::string> words(argv.rbegin(), argv.rend());
  words.resize(std::max<std::size_t>(words.size(), 1) - 1);  // The program's name.
  if (!words.empty() && (words.back() == "help" || words.back() == "version")) {
    words.insert(words.begin(), "--" + words.back());
    words.pop_back();
  }
  return words;
}

// Takes the program off the end of a command line, which CLI11 would search for options of ours.
std::vector<std::string> take_program(std::span<const char* const>& argv,
                                      const std::vector<std::string>& takes_next_word) {
  auto first = argv.begin() + 2;
  while (first != argv.end() && std::string_view(*first) != "--" &&
         std::string_view(*first).starts_with('-')) {
    first += first + 1 != argv.end() && std::ranges::count(takes_next_word, *first) != 0 ? 2 : 1;
  }
  std::vector<std::string> words(first != argv.end() && std::string_view(*first) == "--" ? first + 1 : first,
                                 argv.end());
  argv = {argv.begin(), first};
  return words;
}

}  // namespace

void run_command_line(std::span<const Subcommand> subcommands, int argc, const char* const* argv) {
  CLI::App app("RDMA on an adapter, over shared memory and over TCP.", "verbena");
  app.set_version_flag("--version", "verbena " + std::string(version()));
  app.footer("`verbena SUBCOMMAND --help` gives its options. Example:\n  verbena bench send-lat --size 8");
  app.require_subcommand(0, 1);

  CommonOptions common;
  SubcommandArguments before_subcommand(app);
  common.declare(before_subcommand);
  std::vector<std::unique_ptr<Command>> commands;
  std::span words(argv, static_cast<std::size_t>(argc));
  for (const Subcommand& subcommand : subcommands) {
    SubcommandArguments arguments(*app.add_subcommand(subcommand.name, subcommand.summary));
    commands.emplace_back(subcommand.make())->declare(arguments);
    if (commands.back()->connects()) {
      common.declare(arguments);
    }
    if (arguments.program_words != nullptr && argc > 1 && std::string_view(argv[1]) == subcommand.name) {
      *arguments.program_words = take_program(words, arguments.takes_next_word);
    }
  }

  try {
    app.parse(reversed_words(words));
  } catch (const CLI::Success& request) {
    app.exit(request);
    return;
  } catch (const CLI::ParseError& error) {
    const auto chosen = app.get_subcommands();
    throw UsageError(error.what() + (chosen.empty()
                                         ? "; start with one of " + list_names(subcommands)
                                         : "; see `verbena " + chosen.front()->get_name() + " --help`"));
  }

  for (std::size_t index = 0; index < subcommands.size(); ++index) {
    if (app.got_subcommand(subcommands[index].name)) {
      commands[index]->run({.transports = common.transports.or_default(), .crc = !common.no_crc});
      return;
    }
  }
  throw UsageError("name a subcommand: " + list_names(subcommands) + "; see `verbena --help`");
}

}  // namespace verbena::cli
