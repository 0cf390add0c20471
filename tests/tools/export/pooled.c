/* Runs a model with a thread for each share of a step. It reads the input and writes the output, and then the
 * largest number of shares. The argument is how many threads the pool offers, or 0 for no pool. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "net.h"

struct share {
    void (*task)(void *, int64_t);
    void *work;
    int64_t number;
};

static void *start(void *argument) {
    struct share *share = argument;
    share->task(share->work, share->number);
    return NULL;
}

static void for_each(void *context, void (*task)(void *, int64_t), void *work, int64_t count) {
    pthread_t threads[NET_THREADS];
    struct share shares[NET_THREADS];
    unsigned char *most = context;
    *most = count > *most ? count : *most;
    for (int64_t i = 0; i < count; i++) {
        shares[i] = (struct share){task, work, i};
        pthread_create(&threads[i], NULL, start, &shares[i]);
    }
    for (int64_t i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

static _Alignas(NET_ARENA_ALIGNMENT) unsigned char arena[NET_ARENA_BYTES];
static char input[NET_INPUT_0_BYTES], output[NET_OUTPUT_0_BYTES];

int main(int count, char **arguments) {
    unsigned char most = 0;
    net_pool pool = {for_each, &most, atoi(arguments[count - 1])};
    if (fread(input, sizeof input, 1, stdin) != 1) return 1;
#ifdef NET_SIZES
    int64_t sizes[] = {NET_SIZE_0_LARGEST};
    net_run(sizes, (const void *[]){input}, (void *[]){output}, NULL, arena, pool.threads ? &pool : NULL);
#else
    net_run((const void *[]){input}, (void *[]){output}, arena, pool.threads ? &pool : NULL);
#endif
    fwrite(output, sizeof output, 1, stdout);
    putchar(most);
    return NET_STATUS(arena);
}
