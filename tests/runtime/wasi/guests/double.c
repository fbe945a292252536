// Loads the model in the file argv[1], runs it on the numbers after it, and prints output 0.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define NN(name) __attribute__((import_module("wasi_ephemeral_nn"), import_name(#name))) int nn_##name
#define TRY(call) do { int code = call; if (code) return code; } while (0)

struct span { void *start; uint32_t length; };
struct tensor { struct span dimensions; uint8_t type; struct span data; };

NN(load)(struct span *builders, int count, int encoding, int target, int *graph);
NN(init_execution_context)(int graph, int *context);
NN(set_input)(int context, int index, struct tensor *tensor);
NN(compute)(int context);
NN(get_output)(int context, int index, void *buffer, uint32_t capacity, uint32_t *written);

int main(int argc, char **argv) {
    static char model[1 << 16];
    float x[16], y[16];
    uint32_t count = argc - 2, written;
    int graph, context;
    FILE *file = fopen(argv[1], "rb");
    if (!file) return 100;
    for (uint32_t at = 0; at < count; at++) x[at] = atof(argv[at + 2]);
    TRY(nn_load(&(struct span){model, fread(model, 1, sizeof model, file)}, 1, 1, 0, &graph));
    TRY(nn_init_execution_context(graph, &context));
    TRY(nn_set_input(context, 0, &(struct tensor){{&count, 1}, 1, {x, 4 * count}}));
    TRY(nn_compute(context));
    TRY(nn_get_output(context, 0, y, sizeof y, &written));
    for (uint32_t at = 0; at < written / 4; at++) printf("%.1f\n", y[at]);
    return 0;
}
