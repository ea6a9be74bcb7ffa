/* Runs the harness on each sample of inputs.bin, and writes outputs.bin. Both are files of the host. */
#include <stdio.h>

void harness_reset(void);
void harness_step(const float *inputs, float *outputs);

static float inputs[INPUT_VALUES], outputs[OUTPUT_VALUES];

int main(void)
{
    FILE *const source = fopen("inputs.bin", "rb"), *const target = fopen("outputs.bin", "wb");
    if (!source || !target) return 1;
    harness_reset();
    while (fread(inputs, sizeof inputs, 1, source) == 1) {
        harness_step(inputs, outputs);
        fwrite(outputs, sizeof outputs, 1, target);
    }
    return fclose(target) != 0;
}
