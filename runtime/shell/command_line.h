// The `tiercel` command. It lives in the shared library, so that LLVM is installed once, but it is no part of the API.
#pragma once

extern "C" [[gnu::visibility("default")]] int tiercel_private_command(int argc, char** argv);
