#include "runtime/shell/command.h"

int main(int argc, char** argv) { return tiercel_private_command(argc, argv); }
