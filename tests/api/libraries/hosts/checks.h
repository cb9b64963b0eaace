#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), exit(1)))

/* The first two numbers of `torch.rand` after `torch.manual_seed(7)`. The test defines them. */
#define IS_NOISE(numbers) ((numbers)[0] == (float)NOISE_0 && (numbers)[1] == (float)NOISE_1)
