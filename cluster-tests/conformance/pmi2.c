/* Does through PMI-2 alone what allreduce.c does through MPI, and prints the same line. */
#include <slurm/pmi2.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(call) if ((call) != PMI2_SUCCESS) { fprintf(stderr, "%s failed\n", #call); return 1; }

int main(void) {
    int spawned, size, rank, app, length, sum = 0;
    char job[256], key[32], value[PMI2_MAX_VALLEN];
    CHECK(PMI2_Init(&spawned, &size, &rank, &app));
    CHECK(PMI2_Job_GetId(job, sizeof job));
    snprintf(key, sizeof key, "rank%d", rank);
    snprintf(value, sizeof value, "%d", rank + 1);
    CHECK(PMI2_KVS_Put(key, value));
    CHECK(PMI2_KVS_Fence());
    for (int other = 0; other < size; other++) {
        snprintf(key, sizeof key, "rank%d", other);
        CHECK(PMI2_KVS_Get(job, PMI2_ID_NULL, key, value, sizeof value, &length));
        sum += atoi(value);
    }
    printf("rank=%d size=%d sum=%d node=%s\n", rank, size, sum, getenv("SLURMD_NODENAME"));
    CHECK(PMI2_Finalize());
    return 0;
}
