#include <stdio.h>

#include "cli/cli.h"
#include "t4twin/t4twin.h"

int cli_version(int argc, char **argv)
{
    cli_parse(&(cli_syntax){.usage = "t4 version", .description = "Prints the version."}, argc,
              argv);
    printf("t4twin %s\n", t4_version());
    return CLI_EXIT_OK;
}
