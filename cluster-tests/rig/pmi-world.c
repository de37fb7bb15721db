/* What an MPI library asks of its launcher as it starts, in PMI-1: each rank publishes an address,
 * waits for the others, and looks up its neighbour's. A real library would add its own start-up,
 * which on a few cores is far longer and the same under every launcher. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static FILE *server;
static char reply[2048];

static const char *hear(const char *wanted) {
    const char *found = fgets(reply, sizeof reply, server) ? strstr(reply, wanted) : NULL;
    if (!found) {
        fprintf(stderr, "pmi-world: wanted %s, and got %s\n", wanted, reply);
        exit(1);
    }
    return found + strlen(wanted);
}

#define ASK(wanted, ...) (dprintf(fileno(server), __VA_ARGS__), hear(wanted))

int main(void) {
    if (!getenv("PMI_FD") || !(server = fdopen(atoi(getenv("PMI_FD")), "r"))) {
        fputs("pmi-world: there is no PMI_FD\n", stderr);
        return 1;
    }
    int rank = atoi(getenv("PMI_RANK")), size = atoi(getenv("PMI_SIZE")), next = (rank + 1) % size;
    char space[256] = "";
    ASK("rc=0", "cmd=init pmi_version=1 pmi_subversion=1\n");
    sscanf(ASK("kvsname=", "cmd=get_my_kvsname\n"), "%255s", space);
    ASK("rc=0", "cmd=put kvsname=%s key=address%d value=%0200d\n", space, rank, rank);
    ASK("barrier_out", "cmd=barrier_in\n");
    int found = atoi(ASK("value=", "cmd=get kvsname=%s key=address%d\n", space, next));
    ASK("finalize_ack", "cmd=finalize\n");
    printf("%d/%d\n", rank, size);
    return found != next;
}
