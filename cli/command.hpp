#pragma once

#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "verbena/cm/connection_options.hpp"

namespace verbena::cli {

/// The command line is wrong. It ends the program with status 2, and any other exception with status 1.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Where a subcommand declares what it takes.
class Arguments {
 public:
  /// Takes the text of a value. What it throws becomes a usage error that names the option.
  using Store = std::function<void(const std::string& text)>;

  /// `names` is a list such as "-v,--verbose".
  virtual void flag(const std::string& names, bool& value, const std::string& help) = 0;
  /// A flag that may be given as `--name=VALUE`. Without a value, `store` gets an empty text.
  virtual void flag_with_value(const std::string& name, const std::string& value_name,
                               const std::string& help, Store store) = 0;
  /// `store` runs each time that the option is given.
  virtual void option(const std::string& names, const std::string& value_name, const std::string& help,
                      Store store) = 0;
  /// An argument without a name, which must be given.
  virtual void operand(const std::string& name, const std::string& help, Store store) = 0;
  /// An argument without a name, which may be left out.
  virtual void optional_operand(const std::string& name, const std::string& help, Store store) = 0;
  /// A program to run, with its arguments: all from the first word that is no flag.
  virtual void program(std::vector<std::string>& words) = 0;
  /// The text that ends `--help`, with an example.
  virtual void footer(const std::string& text) = 0;

 protected:
  ~Arguments() = default;
};

/// One subcommand.
class Command {
 public:
  virtual ~Command() = default;

  /// Declares all but `--transport` and `--no-crc`, which every subcommand has that connects.
  virtual void declare(Arguments& arguments) = 0;
  [[nodiscard]] virtual bool connects() const noexcept { return true; }
  /// Does the work, or throws. `connection` holds what those two options said.
  virtual void run(const ConnectionOptions& connection) = 0;
};

/// A row of the table of subcommands.
struct Subcommand {
  const char* name;
  const char* summary;
  std::unique_ptr<Command> (*make)();
};

/// Runs the subcommand that the command line names, or prints the help or version that it asks for.
void run_command_line(std::span<const Subcommand> subcommands, int argc, const char* const* argv);

std::unique_ptr<Command> make_info_command();
std::unique_ptr<Command> make_run_command();
std::unique_ptr<Command> make_ps_command();
std::unique_ptr<Command> make_inject_command();
std::unique_ptr<Command> make_copy_command();
std::unique_ptr<Command> make_cat_command();
std::unique_ptr<Command> make_ping_command();
std::unique_ptr<Command> make_bench_command();

}  // namespace verbena::cli
