#include "runtime/shell/command_line.h"

int main(int argc, char** argv) { return tiercel_private_command(argc, argv); }
