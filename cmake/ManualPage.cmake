# cmake -DCOMMAND=verbena -DPAGE=verbena.1 -P ManualPage.cmake
#
# Writes the command's manual page from its own help, so that the two cannot differ.

function(ask_command result)
  execute_process(COMMAND ${COMMAND} ${ARGN} OUTPUT_VARIABLE text OUTPUT_STRIP_TRAILING_WHITESPACE
                  COMMAND_ERROR_IS_FATAL ANY)
  set(${result} "${text}" PARENT_SCOPE)
endfunction()

function(add_section title text)
  string(REPLACE "\\" "\\e" text "${text}")
  string(REPLACE "-" "\\-" text "${text}")
  string(REPLACE "'" "\\(aq" text "${text}")
  string(REPLACE "`" "\\(ga" text "${text}")
  string(REPLACE "\n." "\n\\&." text "${text}")
  string(TOUPPER "${title}" title)
  set(page "${page}.SH ${title}\n.nf\n${text}\n.fi\n" PARENT_SCOPE)
endfunction()

ask_command(version --version)
ask_command(help --help)
string(REGEX MATCH "^[^\n]*[^.\n]" summary "${help}")
set(page ".TH VERBENA 1 \"\" \"${version}\"\n.SH NAME\nverbena \\- ${summary}\n")
add_section(description "${help}")

string(REGEX MATCH "\n(Subcommands|SUBCOMMANDS):(\n [^\n]+)+" subcommands "${help}")
string(REGEX MATCHALL "\n  [a-z]+" subcommands "${subcommands}")
foreach(name IN LISTS subcommands)
  string(STRIP "${name}" name)
  ask_command(help ${name} --help)
  add_section("verbena ${name}" "${help}")
endforeach()
file(WRITE ${PAGE} "${page}")
